// Shows what the address names, and has each control change the address.
const MOST_METHODS_UNFOLDED = 14;

async function readProblem(number) {
  const bytes = Uint8Array.from(atob(byId(`problem-${number}`).textContent), (each) => each.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

function tryLink(label, { kind, words }, changes) {
  const made = link(`badge ${kind}`, { ...changes, wide: "" }, element("b", "", `${label}:`), " ", withFormulas(words));
  made.ariaCurrent = Object.entries(changes).every(([name, value]) => state[name] === value);
  return made;
}

function showProblem(problem) {
  const method = chosenMethod();
  const tries = problem.tries[index.methods.indexOf(method)];
  const fill = (id, ...children) => byId(id).replaceChildren(...element("div", "", children).childNodes);
  fill("number", `Problem ${state.problem}`);
  fill("question", withFormulas(problem.question));
  fill("gold", withFormulas(problem.gold));
  fill("all-title", "Every method's answer", index.seeds.length > 1 && ` on seed ${state.seed}`);
  fill("methods", index.methods.map(({ name }, at) => tryLink(name, onSeed(problem.tries[at]), { method: name })));
  fill("title", method.name, element("small", "quiet", ` ${method.description}; ${method.accuracy}% on all problems`));
  fill("seeds", tries.length > 1 && tries.map((tried, at) => tryLink(`seed ${index.seeds[at]}`, tried, { seed: index.seeds[at] })));

  const pools = poolsOf(method, problem);
  const answers = pools.flatMap((pool) => pool.answers);
  canvases = [];
  fill("pools", poolSections(pools, method, onSeed(tries).picked));
  const steps = answers.reduce((most, answer) => Math.max(most, lastStep(answer)), 0);
  const lacks = { replay: !steps, probabilities: !answers.some((answer) => answer.chances) };
  for (const option of byId("view").options) option.disabled = lacks[option.value] ?? false;
  byId("player").hidden = !steps;
  byId("slider").max = steps;
}

async function show() {
  const [before, hash, asked] = [state, location.hash, readAddress()];
  const wasHidden = byId("browser").hidden;
  byId("results").hidden = Boolean(asked);
  byId("browser").hidden = !asked;
  byId("to-results").ariaCurrent = !asked;
  byId("to-problems").ariaCurrent = Boolean(asked);
  if (!asked) return pause();
  state = asked;
  byId("to-problems").href = hash;
  showList();
  for (const name of ["method", "seed", "view", "filter", "search"]) byId(name).value = state[name];
  const problem = await readProblem(state.problem);
  if (hash !== location.hash) return; // A later address has overtaken this one.
  showProblem(problem);

  const changed = (...names) => wasHidden || names.some((name) => state[name] !== before[name]);
  if (changed("problem", "method", "seed") || state.view !== "replay") {
    pause();
    byId("slider").value = byId("slider").max;
  }
  drawStep();
  if (changed("problem")) scrollTo(0, 0);
  const target = document.querySelector(".card.wide") ?? document.querySelector(".replayed")?.parentElement;
  if (changed("wide", "view")) target?.scrollIntoView();
  byId("browser").dataset.shown = hash;
}

function bringReplayIntoView() {
  if (state.view !== "replay") return go({ view: "replay" });
  (document.querySelector(".replayed .wide") ?? document.querySelector(".replayed").parentElement).scrollIntoView();
}

// Typing replaces the address, so that Back does not go through each letter.
byId("search").oninput = ({ target }) => location.replace(address(keptInList({ search: target.value })));
byId("filter").onchange = ({ target }) => go(keptInList({ filter: target.value }));
byId("method").onchange = ({ target }) => go({ method: target.value, wide: "" });
byId("seed").onchange = ({ target }) => go({ seed: target.value });
byId("view").onchange = ({ target }) => go({ view: target.value });
byId("previous").onclick = () => move(-1);
byId("next").onclick = () => move(1);
byId("play").onclick = () => {
  if (timer) return pause();
  bringReplayIntoView();
  play();
};
byId("slider").oninput = () => {
  pause();
  bringReplayIntoView();
  drawStep();
};
addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const isTaken = event.target.matches("input, select") || event.altKey || event.metaKey || event.shiftKey;
  if (by && !isTaken && !byId("browser").hidden) move(by);
});
addEventListener("hashchange", show);

byId("method").append(...index.methods.map(({ name }) => new Option(name, name)));
byId("seed").append(...index.seeds.map((seed) => new Option(`seed ${seed}`, seed)));
byId("seed").hidden = index.seeds.length === 1;
byId("all").hidden = index.methods.length === 1;
byId("all").open = index.methods.length <= MOST_METHODS_UNFOLDED;
byId("browser").classList.toggle("code", index.isCode);
show();
