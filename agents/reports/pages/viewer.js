// Draws the frames that reports/viewer.py wrote. Text only ever goes in through textContent.
"use strict";
(() => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("viewer-data").textContent);
  const NOTABLE_LUCK = 1; // points
  const NOTABLE_UNEXPLAINED = 8; // points in a round, for the seat that is plotted
  const LEG_ENDS = [0, 0.5, 0.5, 1]; // as shares of a move's width: its cost is a straight fall
  let game, at;

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  function shape(tag, attributes, text) {
    const made = document.createElementNS(byId("chart").namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    if (text) made.textContent = text;
    return made;
  }

  const signed = (value) => (value < -0.05 ? "-" : "+") + Math.abs(value).toFixed(1);
  const isFollowed = (frame) => ["", String(frame.mover)].includes(byId("whose").value);
  const isMistake = (frame) => frame.mistake && isFollowed(frame);
  const nextMistake = () => game.frames.findIndex((frame, index) => index > at && isMistake(frame));
  const previousMistake = () => game.frames.findLastIndex((frame, index) => index < at && isMistake(frame));

  function card(rank, slot = "") {
    const label = element("i", "", String(slot));
    if (rank === null) return element("div", "card none");
    if (rank === data.faceDown) return element("div", "card down", label);
    const { name, free } = data.cards[rank];
    return element("div", `card${free ? " free" : ""}${name.length > 2 ? " long" : ""}`, name, label);
  }

  const stack = (rank, caption) => element("div", "stack", card(rank), caption);

  function seatPanel(frame, seat, number) {
    const columns = seat.marks.map((mark, column) =>
      element("div", `column ${mark}`, ...seat.grid.map((row, depth) => card(row[column], depth * row.length + column))),
    );
    const notes = [
      frame.closer === number && "went out",
      `${frame.scored ? "scores" : "face-up score"} ${seat.score}`,
      `total ${seat.total}`,
    ];
    const name = element("div", "", element("b", "", game.names[number]));
    if (frame.leaders.includes(number)) name.append(element("mark", "", "leads"));
    const header = element("header", "", name, element("span", "", notes.filter(Boolean).join(", ")));
    const cards = element("div", "cards", ...columns, stack(seat.top, `pile: ${seat.pile}`));
    const panel = element("div", frame.mover === number && !frame.scored ? "seat mover" : "seat", header, cards);
    panel.style.setProperty("--place", (number - frame.mover + game.names.length) % game.names.length);
    return panel;
  }

  function showMoves(frame) {
    const best = frame.exact ? "the best move" : "the champion's choice";
    const rows = (frame.moves ?? []).map((move) => {
      const marks = [move.played && "played", move.chosen && best].filter(Boolean).join(", ");
      const cells = [move.text + (marks && ` (${marks})`), signed(move.value)];
      return element("tr", move.played ? "played" : "", ...cells.map((cell) => element("td", "", cell)));
    });
    byId("moves").replaceChildren(...rows);
    Object.assign(byId("verdict"), { textContent: frame.verdict ?? "", className: frame.mistake ? "mistake" : "" });
  }

  // The class of each leg of a move, which is also the name of its colour.
  const causes = (move, seat) => ["unexplained", move.mover === seat ? "error" : "others", "luck"];
  const CAUSES = { error: "This seat's moves", others: "The others' moves", luck: "Luck of the cards", unexplained: "Unexplained: the critic correcting itself" };

  function showSums(moves, paths, seat) {
    const sums = Object.fromEntries(Object.keys(CAUSES).map((cause) => [cause, 0]));
    paths.forEach((path, step) => causes(moves[step], seat).forEach((cause, leg) => (sums[cause] += path[leg + 1] - path[leg])));
    const largestFirst = Object.keys(sums).sort((a, b) => Math.abs(sums[b]) - Math.abs(sums[a]));
    const isScored = game.frames[moves.at(-1).index + 1]?.scored;
    const rows = [
      ["", `Expected before move ${moves[0].number}`, paths[0][0]],
      ...largestFirst.map((cause) => [cause, `${cause === "unexplained" ? "┅" : "━"} ${CAUSES[cause]}`, sums[cause]]),
      ["", isScored ? "The round's final margin" : `Expected after move ${moves.at(-1).number}`, paths.at(-1).at(-1)],
    ];
    const cells = (text, value) => [text, signed(value)].map((cell) => element("td", "", cell));
    byId("sums").replaceChildren(...rows.map(([colour, ...row]) => element("tr", colour, ...cells(...row))));
    if (Math.abs(sums.unexplained) >= NOTABLE_UNEXPLAINED) {
      byId("warning").append(` The critic leaves ${signed(sums.unexplained)} points of this round unexplained for ${game.names[seat]}.`);
    }
  }

  function showChart() {
    const chart = byId("chart"), seat = Number(byId("seat").value);
    const moves = game.frames
      .map((frame, index) => ({ ...frame, index }))
      .filter((frame) => frame.moves && frame.round === game.frames[at].round);
    chart.replaceChildren();
    byId("sums").replaceChildren();
    byId("warning").textContent = game.warning;
    if (!moves.length) return;
    // A move has three legs: the critic's correction, the move's cost, and the luck of its card.
    const paths = moves.map((move) => [move.before[seat], move.champion[seat], move.after[seat], move.after[seat] + move.luck[seat]]);
    showSums(moves, paths, seat);
    const low = Math.min(-5, ...paths.flat()), high = Math.max(5, ...paths.flat());
    const [left, right, top, bottom] = [38, chart.clientWidth - 8, 10, chart.clientHeight - 10];
    const x = (step) => left + (step / moves.length) * (right - left);
    const y = (value) => bottom - ((value - low) / (high - low)) * (bottom - top);
    const tick = high - low > 60 ? 20 : high - low > 25 ? 10 : 5;
    for (let value = Math.ceil(low / tick) * tick; value <= high; value += tick) {
      chart.append(shape("path", { d: `M${left} ${y(value)}H${right}`, stroke: value ? "#e6e9ef" : "#99a" }));
      chart.append(shape("text", { x: left - 6, y: y(value) + 4 }, (value > 0 ? "+" : "") + value));
    }
    const cursor = x(Math.min(at - moves[0].index, moves.length));
    chart.append(shape("path", { d: `M${cursor} ${top}V${bottom}`, stroke: "#1f2430", "stroke-dasharray": "3 3" }));
    moves.forEach((move, step) => {
      const heights = paths[step].map(y), [, best, moved, after] = heights, middle = x(step + 0.5);
      const colours = causes(move, seat).map((cause) => `var(--${cause})`);
      causes(move, seat).forEach((cause, leg) => {
        const d = `M${x(step + LEG_ENDS[leg])} ${heights[leg]}L${x(step + LEG_ENDS[leg + 1])} ${heights[leg + 1]}`;
        const isFall = leg === 1 && move.mistake;
        chart.append(shape("path", { class: isFall ? `${cause} fall` : cause, d, stroke: colours[leg], "stroke-width": isFall ? 2.5 : 1.7 }));
      });
      if (Math.abs(move.luck[seat]) >= NOTABLE_LUCK) chart.append(shape("circle", { cx: x(step + 1), cy: after, r: 2.6, fill: colours[2] }));
      if (move.mistake) {
        const down = moved >= best ? 1 : -1; // the mark points the way that the line goes
        chart.append(shape("path", { d: `M${middle} ${moved + 9 * down}l-4 ${-7 * down}h8z`, fill: colours[1] }));
      }
    });
    chart.onclick = (event) => {
      const step = ((event.clientX - chart.getBoundingClientRect().left - left) / (right - left)) * moves.length;
      show(moves[0].index + Math.max(0, Math.min(Math.floor(step), moves.length)));
    };
  }

  function show(index) {
    at = Math.max(0, Math.min(index, game.frames.length - 1));
    const frame = game.frames[at];
    byId("title").textContent = frame.title;
    byId("standing").textContent = `The lowest total wins. ${frame.standing}`;
    byId("story").textContent = frame.story;
    byId("position").value = at;
    const focused = document.activeElement;
    byId("previous").disabled = at === 0;
    byId("next").disabled = at === game.frames.length - 1;
    byId("mistake").disabled = nextMistake() < 0;
    byId("previous-mistake").disabled = previousMistake() < 0;
    if (focused.disabled) byId("viewer").focus({ preventScroll: true }); // or it would take the keys with it
    byId("middle").replaceChildren(stack(frame.stock ? data.faceDown : null, `stock: ${frame.stock}`), stack(frame.held, "in hand"));
    byId("seats").replaceChildren(...frame.seats.map((seat, number) => seatPanel(frame, seat, number)));
    showMoves(frame);
    showChart();
    remember();
  }

  // The address keeps the game, the frame and the plotted seat, so that a reload or a link returns to them.
  function remember() {
    const place = { game: byId("games").value, frame: at, seat: byId("seat").value };
    try {
      history.replaceState(null, "", `#${new URLSearchParams(place)}`);
    } catch {
      // A sandboxed frame forbids this, and Safari limits how often it may happen.
    }
  }

  function recall() {
    const place = new URLSearchParams(location.hash.slice(1));
    const [number, frame, seat] = ["game", "frame", "seat"].map((name) => parseInt(place.get(name)));
    openFilm(data.games[number] ? number : 0);
    if (game.names[seat] !== undefined) byId("seat").value = seat;
    if (game.frames[frame]) show(frame);
  }

  function openFilm(number) {
    game = data.games[number];
    byId("position").max = game.frames.length - 1;
    byId("seat").replaceChildren(...game.names.map((name, seat) => new Option(name, seat)));
    byId("whose").replaceChildren(new Option("by anyone", ""), ...game.names.map((name, seat) => new Option(`by ${name}`, seat)));
    byId("precision").textContent = game.precision;
    byId("about").textContent = game.about;
    byId("rules").replaceChildren(...game.rules.map(([heading, text]) => element("li", "", element("b", "", `${heading}: `), text)));
    byId("games").value = number;
    byId("seat").value = game.frames[game.start].mover;
    show(game.start);
  }

  const steps = {
    ArrowLeft: () => show(at - 1),
    ArrowRight: () => show(at + 1),
    Home: () => show(0),
    End: () => show(Infinity),
    m: () => nextMistake() >= 0 && show(nextMistake()),
    p: () => previousMistake() >= 0 && show(previousMistake()),
  };
  Object.assign(steps, { M: steps.m, P: steps.p });
  // In a report, the keys are the page's until the reader has clicked or tabbed into the viewer.
  const inReport = Boolean(data.games[0].title);
  (inReport ? byId("viewer") : document).addEventListener("keydown", (event) => {
    if (!steps[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    steps[event.key]();
  });
  byId("previous").onclick = steps.ArrowLeft;
  byId("next").onclick = steps.ArrowRight;
  byId("mistake").onclick = steps.m;
  byId("previous-mistake").onclick = steps.p;
  byId("position").oninput = (event) => show(Number(event.target.value));
  byId("seat").onchange = () => show(at);
  byId("whose").onchange = (event) => {
    if (event.target.value) byId("seat").value = event.target.value;
    show(at);
  };
  byId("games").onchange = (event) => openFilm(event.target.value);
  byId("games").hidden = !inReport;
  byId("games").append(...data.games.map((each, number) => new Option(each.title, number)));
  window.addEventListener("resize", showChart);
  window.addEventListener("hashchange", recall);
  recall();
})();
