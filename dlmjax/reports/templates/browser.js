// Every text goes in as a text node, so that nothing a model wrote is read as markup.
const byId = (id) => document.getElementById(id);
const read = (id) => JSON.parse(byId(id).textContent);
const index = read("index");
let tokens = [];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function outcomeBadge({ outcome, answer }) {
  const words = [outcome?.replace("_", " "), answer].filter(Boolean).join(": ");
  return element("span", `badge ${outcome}`, words);
}

function methodBadge([method, score, answer]) {
  const mark = { 0: "✗", 1: "✓" }[score] ?? `${Math.round(100 * score)}%`;
  const kind = { 0: "wrong", 1: "correct" }[score] ?? "";
  return element("span", `badge ${kind}`, `${method} ${mark} ${answer ?? ""}`);
}

function stepLine([text, score, use]) {
  const line = element("div", `step ${use ?? ""}`, element("small", "", score?.toFixed(2) ?? ""), text);
  if (score !== null) line.style.setProperty("--score", score);
  return line;
}

function rolloutColumn(rollout, number) {
  const title = element("div", "", element("b", "", `Rollout ${number} `), outcomeBadge(rollout));
  const lines = rollout.steps.length ? rollout.steps.map(stepLine) : [element("pre", "", rollout.tokens.join(""))];
  return element("div", "", title, ...lines);
}

function moveBox(move, number) {
  const { text, score, fate, parent, by } = move;
  const label = [`#${number}`, parent !== null && `from #${parent}`, by, fate].filter(Boolean).join(" · ");
  const box = stepLine([element("div", "label", label), score, `move ${fate === "dropped" ? "lost" : fate}`]);
  box.append(element("div", "added", text), outcomeBadge(move));
  return box;
}

function searchRounds(method, moves) {
  const boxes = moves.map(moveBox);
  const rounds = [];
  for (const [number, { round }] of moves.entries()) {
    (rounds[round] ??= element("div", "columns")).append(boxes[number]);
    boxes[number].onmouseenter = boxes[number].onmouseleave = ({ type }) => {
      for (let at = number; at !== null; at = moves[at].parent < at ? moves[at].parent : null) {
        boxes[at].classList.toggle("path", type === "mouseenter");
      }
    };
  }
  const list = element("ol", "rounds", ...rounds.filter(Boolean).map((boxed) => element("li", "", boxed)));
  return Object.assign(element("details", "", element("summary", "", methodBadge(method)), list), { open: true });
}

function canvas({ tokens: texts, order, revisions }) {
  const own = texts.map((text, at) => ({ span: element("span", "", text), text, filled: order[at] + 1, changes: [] }));
  for (const [step, at, old] of revisions) own[at]?.changes.push({ step: step + 1, old });
  for (const token of own) tokens.push(token);
  return element("pre", "", ...own.map((token) => token.span));
}

function replay() {
  const slider = byId("slider");
  const done = Number(slider.value);
  for (const { span, text, filled, changes } of tokens) {
    // Until its next change, a position holds what that change replaced.
    const next = changes.find((change) => change.step > done);
    const isNew = filled === done || changes.some((change) => change.step === done);
    span.textContent = next?.old ?? text;
    span.className = filled > done || next?.old === null ? "masked" : isNew ? "newest" : "";
    span.classList.toggle("revised", changes.length > 0);
  }
  byId("step").textContent = `after step ${done} of ${slider.max}`;
}

function showProblem() {
  const { question, gold, methods, rollouts, solution, searches } = read(`problem-${byId("problem").value}`);
  byId("question").textContent = question;
  byId("gold").textContent = gold;
  byId("methods").replaceChildren(...methods.map(methodBadge));
  byId("scored").hidden = !rollouts.length;
  byId("legend").hidden = !rollouts.some((each) => each.steps.length);
  byId("rollouts").replaceChildren(...rollouts.map(rolloutColumn));

  tokens = [];
  byId("canvases").replaceChildren(...rollouts.filter((each) => each.order).map(canvas));
  byId("replay").hidden = !tokens.length;
  byId("slider").max = tokens.reduce((last, { filled, changes }) => Math.max(last, filled, changes.at(-1)?.step ?? 0), 0);
  byId("slider").value = byId("slider").max;
  byId("revisions").hidden = !tokens.some((token) => token.changes.length);
  replay();

  byId("solution").hidden = solution.text === null;
  byId("prompted").hidden = solution.prompt === null;
  byId("prompt").textContent = solution.prompt;
  byId("answer").textContent = solution.text;
  byId("outcome").replaceChildren(outcomeBadge(solution));

  byId("searched").hidden = !searches.length;
  byId("searches").replaceChildren(...searches.map(([name, moves]) => searchRounds(methods.find(([own]) => own === name), moves)));
}

function numbersWith(tag) {
  return [...index.keys()].filter((number) => tag === "anything" || index[number][1].includes(tag));
}

function listProblems() {
  const options = numbersWith(byId("filter").value).map((at) => new Option(`${at}. ${index[at][0]}`, at));
  byId("problem").replaceChildren(...options);
  showProblem();
}

function move(by) {
  const list = byId("problem");
  list.selectedIndex = (list.selectedIndex + by + list.length) % list.length;
  showProblem();
}

const tags = ["anything", ...new Set(index.flatMap(([, own]) => own).sort().reverse())];
byId("filter").append(...tags.map((tag) => new Option(`${tag} (${numbersWith(tag).length})`, tag)));
byId("filter").onchange = listProblems;
byId("problem").onchange = showProblem;
byId("previous").onclick = () => move(-1);
byId("next").onclick = () => move(1);
byId("slider").oninput = replay;
listProblems();
