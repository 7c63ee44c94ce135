// The page's controls: which task is shown, which pair is compared, and the downloads.
function showChoice(menu) {
  [...document.getElementById(menu.dataset.shows).children].forEach((choice, index) => {
    const isOther = menu.value !== "all" && menu.value !== String(index);
    // The charts behind a task's own menus are drawn unseen, because a printout has them all.
    if (menu === tasks) choice.hidden = isOther;
    else choice.classList.toggle("unchosen", isOther);
  });
}

async function showPair(picker) {
  const { rows } = await (picker.pairs ??= decompressed(picker.dataset.pairs).json());
  const [i, j] = [...picker.querySelectorAll("select")].map((menu) => menu.selectedIndex);
  const body = picker.querySelector("tbody");
  const found = rows[`${Math.min(i, j)} ${Math.max(i, j)}`] ?? [];
  body.replaceChildren();
  for (const [at, first, second, widths, losses] of found) {
    const [a, b] = i < j ? [first, second] : [second, first];
    const row = body.insertRow();
    const texts = [`${a[2]} | ${b[2]}`, losses, `${a[0]} | ${b[0]}`, widths, `${a[1]} | ${b[1]}`];
    for (const text of picker.dataset.flat ? texts : [at, ...texts]) row.insertCell().textContent = text;
    row.firstChild.classList.toggle("pinned", !picker.dataset.flat);
  }
  const unmatched = found.at(-1)?.[5];
  picker.querySelector("output").textContent = found.length
    ? unmatched ? `These models are not matched: ${unmatched}.` : ""
    : i === j ? "Choose two different methods." : "These two were never run on the same problem.";
  hideCutCells(picker.querySelector(".scrolls"));
}

// The address names the task or a heading within it, and then each menu that was changed, as in
// #task-2-ranking&first-2=gru. So a view survives a reload, and can be shared.
const tasks = document.getElementById("task");
const menus = [...document.querySelectorAll("select[name]")];
const usual = (menu) => [...menu.options].find((option) => option.defaultSelected) ?? menu.options[0];
const placeOfAddress = () => location.hash.slice(1).split("&")[0];

function followAddress() {
  const chosen = new URLSearchParams(location.hash.slice(1));
  for (const menu of menus) ([...menu.options].find((option) => option.text === chosen.get(menu.name)) ?? usual(menu)).selected = true;
  if (tasks) {
    const named = placeOfAddress().match(/^task-(\d+|all)/)?.[1];
    tasks.value = named === "all" ? named : String(named - 1);
    tasks.value ||= "0";
    if (tasks.value !== tasks.dataset.shown) training.hidden = true;
    document.body.dataset.task = tasks.dataset.shown = tasks.value;
  }
  document.querySelectorAll("select[data-shows]").forEach(showChoice);
  document.querySelectorAll("[data-pairs]").forEach(showPair);
  drawShown();
}

// While all tasks are shown, the address goes on naming them all.
function go(place) {
  const changed = menus.filter((menu) => !usual(menu).selected).map((menu) => [menu.name, menu.selectedOptions[0].text]);
  const parts = [tasks?.value === "all" ? "task-all" : place, String(new URLSearchParams(changed))];
  history.pushState(null, "", `#${parts.filter(Boolean).join("&")}`);
  followAddress();
}

addEventListener("hashchange", followAddress);
if (tasks) tasks.onchange = () => go(`task-${Number(tasks.value) + 1}`);
for (const menu of menus) menu.onchange = () => go(menu.dataset.place);
for (const link of document.querySelectorAll(".contents a")) {
  link.onclick = (event) => {
    event.preventDefault();
    go(link.hash.slice(1));
    document.getElementById(link.hash.slice(1)).scrollIntoView();
  };
}

// In a table that scrolls, a number that is cut at either side would read as another number.
function hideCutCells(scroller) {
  const box = scroller.getBoundingClientRect();
  const left = scroller.querySelector(".pinned")?.getBoundingClientRect().right ?? box.left;
  const cells = [...scroller.querySelectorAll(":is(td, th[scope=col]):not(.pinned)")];
  const areCut = cells
    .map((cell) => cell.getBoundingClientRect())
    .map((own) => own.width < box.right - left && (own.left < left - 4 || own.right > box.right + 4));
  cells.forEach((cell, index) => cell.classList.toggle("cut", areCut[index]));
  scroller.style.setProperty("--pinned", `${left - box.left}px`);
}
const resized = new ResizeObserver((changes) => changes.forEach(({ target }) => hideCutCells(target)));
for (const scroller of document.querySelectorAll(".scrolls")) {
  scroller.onscroll = () => hideCutCells(scroller);
  resized.observe(scroller);
}

for (const button of document.querySelectorAll("button[data-file]")) {
  button.onclick = async () => save(URL.createObjectURL(await decompressed(button.dataset.content).blob()), button.dataset.file);
}

followAddress();
document.getElementById(placeOfAddress())?.scrollIntoView();
