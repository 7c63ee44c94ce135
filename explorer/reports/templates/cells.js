// A heat map's cells: reaching them by keyboard, and showing their training curves.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const training = document.getElementById("training");
let trainingChart;
training.querySelector("button").onclick = () => (training.hidden = true);
addEventListener("keydown", (event) => event.key === "Escape" && (training.hidden = true));

function addCells(figure) {
  const cells = [...figure.querySelectorAll(".role-mark.mark-rect > path")].filter((cell) => cell.__data__.datum.cell);
  const { histories: compressed, axis } = figure.dataset;
  let histories;
  for (const cell of cells) {
    cell.tabIndex = cell === cells[0] ? 0 : -1;
    if (compressed) asButton(cell, () => showTraining((histories ??= decompressed(compressed).json()), cell, axis));
    cell.addEventListener("blur", hideTooltip);
    cell.addEventListener("keydown", (event) => {
      if (!ARROWS[event.key]) return;
      event.preventDefault();
      const next = neighbour(cell, cells, ARROWS[event.key]) ?? cell;
      [cell.tabIndex, next.tabIndex] = [-1, 0];
      next.focus();
      showTooltip(next.__data__.tooltip, centre(next));
    });
  }
}

function neighbour(cell, cells, [right, down]) {
  const [x0, y0] = centre(cell);
  let [nearest, least] = [null, Infinity];
  for (const other of cells) {
    const [x, y] = centre(other);
    const [ahead, aside] = [(x - x0) * right + (y - y0) * down, Math.abs((x - x0) * down + (y - y0) * right)];
    if (ahead > 1 && ahead + 10 * aside < least) [nearest, least] = [other, ahead + 10 * aside];
  }
  return nearest;
}

async function showTraining(histories, node, axis) {
  const cell = node.__data__.datum;
  const lines = (await histories).filter((line) => line.cell === cell.cell);
  const menu = training.querySelector("select");
  const metrics = [...new Set(lines.map((line) => line.metric))];
  const metric = metrics.includes(menu.value) ? menu.value : (metrics[0] ?? "");
  const named = (name) => name.replace(/^metric_/, "") || "loss";
  menu.replaceChildren(...metrics.map((name) => new Option(named(name), name, false, name === metric)));
  menu.parentElement.hidden = !metrics.some(Boolean);
  menu.onchange = () => showTraining(histories, node, axis);
  // The first and final loss and the target have no place beside another metric.
  const hidden = ["", "held-out loss"].includes(metric) ? {} : { initial: null, final: null, target: null };
  const trials = lines.filter((line) => line.metric === metric).map((line) => ({ ...line, ...hidden }));
  const known = trials.flatMap((trial) => [...trial.loss, trial.loss[0] ?? trial.initial, trial.final, trial.target]).filter((value) => value !== null);
  const [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [1, 1];
  const spec = await decompressed(training.dataset[low > 0 ? "log" : "linear"]).json();
  spec.data = { values: trials };
  spec.params = [
    { name: "losses", value: low > 0 ? [low / 1.1, high * 1.1] : [low, high] },
    { name: "steps", value: [0, Math.max(1, ...trials.flatMap((trial) => [...trial.step, trial.diverged_step ?? 0]))] },
  ];
  for (const { encoding } of spec.layer) if (encoding.y?.axis) encoding.y.axis.title = named(metric);
  spec.width = Math.min(spec.width, innerWidth - 110);
  spec.layer.forEach(({ encoding }) => encoding.color && (encoding.color.legend.columns = Math.floor(spec.width / 45)));
  const ends = lines.map((line) => line.diverged_step).filter((step) => step !== null);
  const steps = ends.length ? `, at step ${[...new Set([Math.min(...ends), Math.max(...ends)])].join(" to ")}` : "";
  const outcome = cell.diverged ? `: ${cell.diverged} of ${cell.ended} seeds diverged${steps}` : trials.length ? "" : ": nothing was logged";
  training.querySelector("b").textContent = `${cell.method}${axis ? `, ${axis} ${cell.at}` : ""}, lr ${cell.lr_text}${outcome}`;
  training.querySelector("output").textContent = trials.length < cell.ended ? `${trials.length} of the ${cell.ended} seeds are drawn.` : "";
  trainingChart?.finalize();
  const figure = node.closest("figure");
  if (figure.nextElementSibling !== training) figure.after(training);
  training.hidden = false;
  trainingChart = await embed(training.querySelector("div"), spec);
  // The curves lie under the map. Under one that is taller than the window, they stay at its foot.
  const room = innerHeight - training.offsetHeight;
  const uncovered = [figure, node.closest(".role-scope > g"), node].find((part) => part.getBoundingClientRect().height <= room) ?? node;
  scrollBy(0, Math.max(0, Math.ceil(uncovered.getBoundingClientRect().bottom - room)));
}
