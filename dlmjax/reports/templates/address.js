// The address holds all that the browser shows, so that a link, a reload and Back bring it back.
const index = JSON.parse(byId("index").textContent);
const VIEWS = [...byId("view").options].map((option) => option.value);
const DEFAULTS = { method: index.first, seed: index.seeds[0], view: VIEWS[0], filter: "", search: "", wide: "" };
let state = { problem: 0, ...DEFAULTS };

/** Returns the address's state, with defaults for what the run lacks, or null for the results. */
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (!given.has("problem")) return null;
  const oneOf = (name, choices) => (choices.includes(given.get(name)) ? given.get(name) : DEFAULTS[name]);
  const problem = Number(given.get("problem"));
  return {
    problem: problem in index.questions ? problem : 0,
    method: oneOf("method", index.methods.map((method) => method.name)),
    seed: oneOf("seed", index.seeds),
    view: oneOf("view", VIEWS),
    filter: oneOf("filter", index.tags),
    search: given.get("search") ?? "",
    wide: given.get("wide") ?? "",
  };
}

function address(changes) {
  const entries = Object.entries({ ...state, ...changes });
  return `#${new URLSearchParams(entries.filter(([name, value]) => value !== DEFAULTS[name]))}`;
}

function link(className, changes, ...children) {
  return Object.assign(element("a", className, children), { href: address(changes) });
}

const go = (changes) => location.assign(address(changes));
const chosenMethod = () => index.methods.find((method) => method.name === state.method);
/** What draws nothing at random has one record for all the seeds. */
const onSeed = (bySeed) => bySeed[index.seeds.indexOf(state.seed)] ?? bySeed[0];
