// A method's answers and rollouts: a section for each pool, and a card for each answer.
const SHORT_TEXT = 160; // In characters. Texts up to this long get narrow columns.
const MOST_TALLIED = 12;

/** Returns the method's pools, inputs first. A stage that only scores another's texts joins it. */
function poolsOf(method, problem) {
  const pools = [];
  const textOf = (answer) => answer?.text && rawText(answer.text);
  for (const [stage, samples] of method.stages) {
    const answers = onSeed(problem.pools[stage]).slice(0, samples ?? undefined);
    const scores = (pool) => answers.every((answer, at) => textOf(answer) === textOf(pool.answers[at]));
    const scored = answers.some((answer) => answer.steps) && pools.findLast(scores);
    if (!scored) pools.push({ stage, answers });
    for (const [at, { steps, traceScore }] of scored ? answers.entries() : []) {
      scored.answers[at] = { ...scored.answers[at], steps, traceScore };
    }
  }
  return pools;
}

/** Returns the first of the answers with the highest trace score, as the selectors choose it. */
function bestTrace(answers) {
  const scored = answers.filter((answer) => answer.traceScore);
  return scored.reduce((best, each) => (each.traceScore.value > best.traceScore.value ? each : best), scored[0]);
}

function stepLine({ text, score, by }, number, answer, { solution, best, delta }) {
  const isIn = (list) => solution?.[list]?.some(([sample, at]) => sample === answer.sample && at === number);
  const use = ["evidence", "dropped"].find(isIn);
  const isAnchor = use && answer === best && number === answer.steps.length - 1;
  const hasDelta = solution && score && delta !== null;
  const isConfident = hasDelta && score.value >= delta;
  const notes = [
    by && tag(by),
    isAnchor && tag("anchor", true),
    use && isConfident && tag("≥ δ"),
    use && hasDelta && !isConfident && !isAnchor && answer === best && tag("best trace"),
    hasDelta && !isConfident && Number(score.text) >= delta && tag("just under δ"),
  ];
  return scoredLine(use ?? "", score, notes, element("span", "text", withFormulas(text)));
}

function stepLegend(answers, { solution, best, delta }) {
  const anchor = ", and its last step is the anchor";
  return legend(
    scoreLegend("Steps"),
    answers.length > 1 && best && ["The best trace has the highest geometric mean of its scores", solution && anchor, ". "],
    solution && ["A bar marks the steps in the solver's ", element("span", "evidence", "evidence"), ". "],
    solution && delta !== null && `It takes every step that scores at least δ = ${delta}; a tag says why each is there. `,
    solution?.dropped && ["Those ", element("span", "dropped", "dropped"), " did not fit its limits."],
  );
}

const isReplayed = (answer) => state.view === "replay" && answer.order;
const isColoured = (answer) => state.view === "probabilities" && answer.chances;

function body(answer, context) {
  if (isReplayed(answer)) return canvasPane(answer);
  if (isColoured(answer)) return chancePane(answer);
  const whole = () => element("div", state.view === "raw" ? "text plain" : "text", withFormulas(answer.text));
  if (answer.moves) return [answer.moves.length > 1 && whole(), searchRounds(answer.moves)];
  if (!answer.steps) return whole();
  const steps = answer.steps.map((step, number) => stepLine(step, number, answer, context));
  return [element("div", state.view === "raw" ? "plain" : "", steps), folded("The whole text, as written", rawText(answer.text))];
}

function folded(title, text, className = "") {
  return text && element("details", "", element("summary", "quiet", title), element("div", `text plain ${className}`, text));
}

function card(answer, pool, context) {
  const name = `${pool.stage}/${answer.sample}`;
  const isOneOfMany = pool.answers.length > 1;
  const marks = { wide: state.wide === name, best: isOneOfMany && answer === context.best, picked: isOneOfMany && answer.sample === context.picked };
  const head = element("div", "head",
    element("b", "", isOneOfMany ? `${context.noun} ${answer.sample}` : context.noun),
    verdictBadge(answer),
    isOneOfMany && answer.traceScore && !isReplayed(answer) && element("span", "quiet", `trace score ${answer.traceScore.text}`),
    marks.best && !isReplayed(answer) && tag("best trace", true),
    marks.picked && tag("picked", true),
    isOneOfMany && link("widen", { wide: marks.wide ? "" : name }, marks.wide ? "Narrow" : "Widen"));
  return element("article", ["card", ...Object.keys(marks).filter((mark) => marks[mark])].join(" "),
    head,
    answer.failure && element("div", "text plain failure", answer.failure),
    body(answer, context),
    !isReplayed(answer) && [folded("The prompt", answer.prompt, "prompt"), folded("Details", answer.details)]);
}

/** Returns a badge for each of a pool's answers, the commonest first, that links to one of them. */
function tally({ stage, answers }) {
  const groups = Map.groupBy(answers.filter((each) => each.outcome), (each) => each.outcome + rawText(each.answer));
  const sorted = [...groups.values()].sort((one, other) => other.length - one.length);
  const shown = sorted.filter((group, at) => at < MOST_TALLIED || group === sorted.find(([each]) => each.outcome === "correct"));
  const badges = shown.map((group) => {
    const { outcome, answer, sample, text } = group.find((each) => each.text) ?? group[0];
    const [className, count] = [`badge ${kindOf(outcome)}`, element("span", "quiet", ` (${group.length})`)];
    const words = [withFormulas(answer), count];
    return text ? link(className, { wide: `${stage}/${sample}` }, words) : element("span", className, words);
  });
  return element("p", "tally", badges, shown.length < sorted.length && `and ${sorted.length - shown.length} other answers`);
}

function legendOf(answers, context) {
  if (answers.some(isReplayed)) return replayLegend(answers);
  if (answers.some(isColoured)) return chanceLegend();
  if (answers.some((answer) => answer.moves?.length > 1)) return searchLegend(answers.flatMap((answer) => answer.moves ?? []));
  return answers.some((answer) => answer.traceScore) && stepLegend(answers, context);
}

function poolSection(pool, context) {
  const { stage, answers } = pool;
  const shown = answers.filter((answer) => answer.text);
  const cards = element("div", "cards", shown.map((answer) => card(answer, pool, context)));
  cards.classList.toggle("short", shown.every((answer) => !answer.moves && rawText(answer.text).length <= SHORT_TEXT));
  if (shown.some(isReplayed)) {
    const rows = shown.length > 2 ? Math.max(2, Math.ceil(shown.length / 4)) : 1;
    cards.classList.add("replayed");
    cards.style.cssText = `--rows: ${rows}; --columns: ${Math.ceil(shown.length / rows)}`;
  }
  const rest = shown.length < answers.length ? `; ${shown.length} are shown, and all are in ` : " in ";
  const heading = element("h3", "", `${answers.length} ${context.noun.toLowerCase()}s`, element("small", "quiet", `${rest}${stage}.jsonl`));
  return element("section", "pool", answers.length > 1 && [heading, tally(pool)], legendOf(shown, context), cards);
}

/** Returns the sections of a method's pools, its own answer first. */
function poolSections(pools, method, picked) {
  return pools.map((pool, at) => {
    const isLast = at === pools.length - 1;
    const solution = pools[at + 1]?.answers.find((answer) => answer.evidence || answer.dropped);
    const noun = !isLast ? "Rollout" : pool.answers.length > 1 ? "Sample" : "Answer";
    const context = { noun, solution, best: bestTrace(pool.answers), delta: method.delta, picked: isLast ? picked : null };
    return poolSection(pool, context);
  }).reverse();
}
