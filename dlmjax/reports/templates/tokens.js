// An answer token by token: coloured by probability, or replayed in its order of filling.
const REPLAY_MILLISECONDS = 12_000;
let canvases = [];
let timer = null;

function tokenTexts({ text, lengths }) {
  const characters = [...rawText(text)]; // Lengths count code points.
  let at = 0;
  return lengths.map((length) => characters.slice(at, (at += length)).join(""));
}

function chanceToken(text, thousandths) {
  const span = element("span", "token", text);
  if (thousandths == null) return span;
  span.style.setProperty("--chance", thousandths / 1000);
  span.title = `probability ${(thousandths / 1000).toFixed(3)}`;
  return span;
}

function chancePane(answer) {
  return element("div", "text plain", tokenTexts(answer).map((text, at) => chanceToken(text, answer.chances[at])));
}

function chanceLegend() {
  const scale = [0, 250, 500, 750, 1000].map((each) => chanceToken(String(each / 1000), each));
  return legend("Each token's probability, before temperature and filters: ", scale, ". Point at a token for its figure.");
}

function canvasPane(answer) {
  const tokens = tokenTexts(answer).map((text, at) => (
    { span: element("span", "", text), text, filled: (answer.order[at] ?? -1) + 1, changes: [] }
  ));
  for (const [step, at, old] of answer.revisions ?? []) tokens[at]?.changes.push({ step: step + 1, old });
  const pane = element("div", "text plain canvas", tokens.map((token) => token.span));
  canvases.push({ pane, tokens });
  return pane;
}

function replayLegend(answers) {
  const revised = [" A token that was rewritten or masked again is ", element("span", "revised", "underlined"), "."];
  return legend("Tokens that the latest step filled are ", element("span", "newest", "marked"), ".",
    answers.some((answer) => answer.revisions) && revised);
}

function lastStep({ order = [], revisions = [] }) {
  return [...order, ...revisions.map(([step]) => step)].reduce((last, step) => Math.max(last, step + 1), 0);
}

function drawStep() {
  const slider = byId("slider");
  const done = Number(slider.value);
  byId("step").textContent = `step ${done} of ${slider.max}`;
  for (const { span, text, filled, changes } of canvases.flatMap((canvas) => canvas.tokens)) {
    // Until its next change, a position holds what that change replaced.
    const next = changes.find((change) => change.step > done);
    const isNew = filled === done || changes.some((change) => change.step === done);
    if (changes.length) span.textContent = next?.old ?? text;
    span.className = filled > done || next?.old === null ? "masked" : isNew ? "newest" : "";
    span.classList.toggle("revised", changes.length > 0);
  }
  for (const { pane } of canvases) follow(pane, pane.querySelector(".newest") ?? pane.querySelector(".masked"));
}

function follow(pane, token) {
  if (!token) return;
  const top = token.offsetTop - pane.scrollTop;
  if (top < 0 || top + token.offsetHeight > pane.clientHeight) pane.scrollTop += top - pane.clientHeight / 3;
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function play() {
  const slider = byId("slider");
  if (slider.value === slider.max) slider.value = 0;
  byId("play").textContent = "Pause";
  drawStep();
  timer = setInterval(() => {
    slider.stepUp();
    drawStep();
    if (slider.value === slider.max) pause();
  }, Math.min(300, REPLAY_MILLISECONDS / slider.max));
}
