const unpacked = (text) => {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
};

const embed = (element, spec, actions) =>
  vegaEmbed(element, spec, { renderer: "svg", actions, scaleFactor: 2 });

const training = document.getElementById("training");
let trainingChart;
training.querySelector("button").onclick = () => (training.hidden = true);
addEventListener("keydown", (event) => event.key === "Escape" && (training.hidden = true));

async function showTraining(histories, cell, axis) {
  const trials = (await histories).filter((trial) => trial.cell === cell.cell);
  const known = (values) => (values.length ? values : [1]);
  const losses = known(trials.flatMap((it) => [...it.loss, it.final, it.target]).filter((it) => it !== null));
  const [low, high] = [Math.min(...losses), Math.max(...losses)];
  const spec = await unpacked(training.dataset[low > 0 ? "log" : "linear"]).json();
  spec.data = { values: trials };
  spec.params = [
    { name: "losses", value: low > 0 ? [low / 1.1, high * 1.1] : [low, high] },
    { name: "steps", value: [0, Math.max(1, ...trials.flatMap((it) => it.step))] },
  ];
  const title = `${cell.method}${axis ? `, ${axis} ${cell.at}` : ""}, lr ${Number(cell.lr.toPrecision(3))}`;
  training.querySelector("b").textContent = trials.length ? title : `${title}: nothing was logged`;
  trainingChart?.finalize();
  training.hidden = false;
  trainingChart = await embed(training.querySelector("div"), spec, false);
}

async function draw(chart) {
  const actions = { export: true, source: false, compiled: false, editor: false };
  const { view } = await embed(chart, await unpacked(chart.dataset.spec).json(), actions);
  const { histories: packed, axis } = chart.parentElement.dataset;
  let histories;
  view.addEventListener("click", (_, item) => {
    if (packed && item?.datum?.cell) showTraining((histories ??= unpacked(packed).json()), item.datum, axis);
  });
}

// Only charts on show are drawn, and one at a time, so that the top of a long page comes first.
const waiting = new Set(document.querySelectorAll(".chart"));
let isDrawing = false;
async function drawShown() {
  if (isDrawing) return;
  isDrawing = true;
  delete document.body.dataset.drawn;
  for (let chart; (chart = [...waiting].find((it) => !it.closest("[hidden]"))); ) {
    waiting.delete(chart);
    try {
      await draw(chart);
      performance.mark("chart");
    } catch (error) {
      console.error(error);
      chart.textContent = `This chart could not be drawn: ${error.message}`;
    }
    await new Promise((resume) => setTimeout(resume));
  }
  isDrawing = false;
  document.body.dataset.drawn = "true";
}

for (const select of document.querySelectorAll("select[data-shows]")) {
  const choose = () =>
    [...document.getElementById(select.dataset.shows).children].forEach((choice, index) => {
      choice.hidden = select.value !== "all" && select.value !== String(index);
    });
  choose();
  select.onchange = () => {
    choose();
    drawShown();
  };
}

for (const button of document.querySelectorAll("button[data-file]")) {
  button.onclick = async () => {
    const href = URL.createObjectURL(await unpacked(button.dataset.content).blob());
    Object.assign(document.createElement("a"), { href, download: button.dataset.file }).click();
  };
}

drawShown();
