// Builds the page, and keeps the filters, the theme and the drawings in step.
"use strict";

showHeader();
showFigures();
showRemarks();
showShares();
showProvenance();

const timeline = new Timeline();
const histogram = new Histogram(chooseBin);
const table = new Table();

function drawCharts() {
  timeline.draw();
  histogram.draw();
}

function applyFilters() {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const state = $("state").value;
  const bin = histogram.chosen;

  for (const task of tasks) {
    task.isListed = (!state || task.state === state) &&
      (!bin || (task.median != null && task.median >= bin.from && task.median < bin.to)) &&
      words.every((word) => searchTextOf(task).includes(word));
  }
  table.list();
  drawCharts();
}

function chooseBin(bin) {
  histogram.chosen = bin === histogram.chosen ? null : bin;
  $("range").hidden = !histogram.chosen;
  $("range").textContent = `${bin?.label} ×`;
  applyFilters();
}

function setTheme(isDark) {
  document.documentElement.classList.toggle("dark", isDark);
  drawCharts();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

$("state").append(new Option("All states", ""),
  ...statesPresent.map((state) => new Option(`${state} (${show.count(summary[state])})`, state)));
$("state").onchange = $("search").oninput = applyFilters;
$("range").onclick = () => chooseBin(null);
$("theme").onclick = () => setTheme(!document.documentElement.classList.contains("dark"));
prefersDark.onchange = () => setTheme(prefersDark.matches);
new ResizeObserver(drawCharts).observe(document.body);
setTheme(prefersDark.matches);
