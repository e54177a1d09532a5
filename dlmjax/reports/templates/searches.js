// A search's moves, round by round.

function moveBox({ text, score, fate, parent, by }, number) {
  const label = [`#${number}`, parent !== null && `from #${parent}`, by, fate].filter(Boolean).join(" · ");
  return scoredLine(`move ${fate === "dropped" ? "lost" : fate}`, score, [],
    element("div", "label", label), element("div", "text added", withFormulas(text)));
}

function searchRounds(moves) {
  const boxes = moves.map(moveBox);
  const rounds = [];
  for (const [number, { round }] of moves.entries()) {
    (rounds[round] ??= element("div", "round")).append(boxes[number]);
    boxes[number].onmouseenter = boxes[number].onmouseleave = ({ type }) => {
      for (let at = number; at !== null; at = moves[at].parent < at ? moves[at].parent : null) {
        boxes[at].classList.toggle("path", type === "mouseenter");
      }
    };
  }
  return element("ol", "rounds", rounds.map((boxed) => element("li", "", boxed)));
}

function searchLegend(moves) {
  return legend("Each line is a round of the search, and each box the text that a move added. ",
    moves.some((move) => move.score) && scoreLegend("Boxes"),
    "A bar marks what was kept.",
    moves.some((move) => move.parent !== null) && " Point at a move to outline the path that led to it.");
}
