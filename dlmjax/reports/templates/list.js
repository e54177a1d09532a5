// The list of problems, with its search and its filter.
const KINDS = ["correct", "mixed", "wrong"]; // Those of the first three tags
const searchable = index.questions.map((question, at) => `${question} ${index.golds[at]}`.toLowerCase());
const titles = withoutSharedOpening(index.questions);
let listed = [];
let listedFor = null;

const hasTag = (method, problem, name) => !name || method.tags[problem] & (1 << index.tags.indexOf(name));

/** Puzzles all begin alike, and a short line would show nothing else. */
function withoutSharedOpening(questions) {
  const words = questions.map((question) => question.trim().split(/\s+/, 200));
  const shared = Math.max(0, words[0].findIndex((word, at) => words.some((own) => own[at] !== word)));
  const from = shared > 2 ? shared - 1 : 0;
  return words.map((own) => (from ? "… " : "") + own.slice(from, from + 20).join(" "));
}

/** Returns the problems that pass the filter and hold every word, after the one with that number. */
function matches({ filter, search }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const number = search.match(/^\s*#?(\d+)\s*$/)?.[1];
  const method = chosenMethod();
  const passed = [...searchable.keys()].filter((at) => hasTag(method, at, filter));
  const worded = passed.filter((at) => words.every((word) => searchable[at].includes(word)));
  return [...new Set([...passed.filter((at) => at === Number(number)), ...worded])];
}

function filterOptions(method) {
  const options = ["", ...index.tags].map((name) => {
    const count = method.tags.filter((_, at) => hasTag(method, at, name)).length;
    return (count || name === state.filter) && new Option(`${name || "all problems"} (${count})`, name);
  });
  return options.filter(Boolean);
}

function showList() {
  const method = chosenMethod();
  const key = address({ problem: 0, wide: "" });
  if (key !== listedFor) {
    listedFor = key;
    listed = matches(state);
    byId("filter").replaceChildren(...filterOptions(method));
    byId("list").replaceChildren(element("div", "", listed.map((problem) => {
      const kind = KINDS.find((_, at) => hasTag(method, problem, index.tags[at]));
      return link(kind, { problem, wide: "" }, `${problem}. ${titles[problem]}`);
    })));
  }
  const place = listed.indexOf(state.problem);
  const links = byId("list").firstChild.children;
  byId("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
  links[place]?.setAttribute("aria-current", "true");
  byId("count").textContent = `${listed.length || "None"} listed, marked for ${method.name}`;
  links[place]?.scrollIntoView({ block: "nearest" });
}

/** Returns the changes, with the first problem that they list if they leave out the one shown. */
function keptInList(changes) {
  const found = matches({ ...state, ...changes });
  const stays = !found.length || (!changes.search && found.includes(state.problem));
  return stays ? changes : { ...changes, problem: found[0], wide: "" };
}

function move(by) {
  const place = listed.indexOf(state.problem);
  const next = place < 0 ? Math.min(by, 0) : (place + by) % listed.length;
  if (listed.length) go({ problem: listed.at(next), wide: "" });
}
