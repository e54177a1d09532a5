// Makes elements. Every text goes in as a text node, so nothing a model wrote is read as markup.

/** Children may be nested in lists, and those that are false, null or empty are left out. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children.flat(Infinity)) if (child) made.append(child);
  return made;
}

/** A text comes in parts: strings, and formulas as [raw text, MathML]. */
const rawText = (parts) => parts.map((part) => (Array.isArray(part) ? part[0] : part)).join("");

function withFormulas(parts) {
  if (state.view === "raw") return rawText(parts);
  const isBlock = (part) => Array.isArray(part) && part[1].startsWith('<math display="block"');
  return parts.map((part, at) => {
    if (Array.isArray(part)) return formula(...part);
    // A displayed formula brings its own line breaks.
    const rest = isBlock(parts[at - 1]) ? part.trimStart() : part;
    return isBlock(parts[at + 1]) ? rest.trimEnd() : rest;
  });
}

function formula(raw, mathml) {
  const made = element("span", "formula");
  made.innerHTML = mathml; // formulas.py wrote it from an allow-list, with all text escaped.
  made.append(element("code", "", raw));
  return made;
}

const kindOf = (outcome) => (outcome === "correct" ? outcome : "wrong");
const tag = (words, isStrong) => element("span", isStrong ? "tag strong" : "tag", words);
const legend = (...children) => element("p", "legend", children);

function verdictBadge({ outcome, answer }) {
  return outcome && element("span", `badge ${kindOf(outcome)}`, withFormulas(answer));
}

function withScore(made, value) {
  made.classList.add("scored");
  made.style.setProperty("--score", value);
  return made;
}

/** Returns a step or a move, coloured by its score, with its notes in the corner. */
function scoredLine(className, score, notes, ...children) {
  const figure = score && Object.assign(element("span", "score", score.text), { title: score.value });
  const line = element("div", `step ${className}`, element("span", "notes", notes, figure), children);
  return score ? withScore(line, score.value) : line;
}

function scoreLegend(what) {
  const [low, high] = [0, 1].map((value) => withScore(element("span", "", String(value)), value));
  return [`${what} are coloured by score, from `, low, " to ", high, ". "];
}
