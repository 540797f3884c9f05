// The table of tasks. Only the rows in view exist as elements.
"use strict";

const ROW_HEIGHT = 30;
const TALLEST_SCROLL = 8e6; // browsers cap an element's height
const COLLATOR = new Intl.Collator("en", { numeric: true });

const numberColumn = (title, width, value, render) =>
  ({ title, width, value, render, className: "number" });

// Shortened in the middle, since the commands of a sweep often differ only at the end.
function commandCell(text) {
  const line = text.replace(/\s/g, " ");
  return element("div", "command code", element("span", "", cut(line.slice(0, -16), 300)),
    element("span", "", line.slice(-16)));
}

const COLUMNS = [
  numberColumn("Id", `${String(tasks.length).length * 9 + 34}px`, (task) => task.id),
  { title: "State", width: "96px", value: (task) => task.state,
    render: (state) => dot(TONES[state], state) },
  { title: "Command", width: "minmax(240px, 4fr)", value: titleOf, render: commandCell },
  { title: "Tags", width: "minmax(108px, 1fr)", value: (task) => task.tags },
  numberColumn("Time", "70px", (task) => task.seconds, show.seconds),
  numberColumn("Spread", "70px", (task) => task.spread, show.seconds),
  numberColumn("CPU", "70px", (task) => task.latest.cpuSeconds, show.seconds),
  numberColumn("Memory", "80px", (task) => task.latest.rssBytes, show.bytes),
  numberColumn("GPU", "54px", (task) => task.latest.gpuPercent, show.percent),
  numberColumn("GPU mem", "86px", (task) => task.latest.gpuBytes, show.bytes),
  { title: "Where", width: "104px", value: (task) => task.latest.place?.label },
  { title: "Notes", width: "minmax(108px, 1fr)", className: "quiet",
    value: ({ latest }) => [latest.cause, latest.flags].filter(Boolean).join(", ") || null },
].filter((column) => tasks.some((task) => column.value(task) != null));

const searchTextOf = (task) => (task.searchText ??= [task.id, task.state, titleOf(task), task.tags,
  task.latest.place?.label, task.latest.cause, task.latest.flags].join(" ").toLowerCase());

class Table {
  sorted = tasks;
  listed = tasks;
  redraw = oncePerFrame(() => this.draw());

  constructor() {
    $("table").style.setProperty("--columns", COLUMNS.map((column) => column.width).join(" "));
    for (const column of COLUMNS) {
      const button = element("button", column.className === "number" ? "number" : "", column.title);
      button.role = "columnheader";
      button.onclick = () => this.sort(column, button);
      $("columns").append(button);
    }
    $("scroller").onscroll = this.redraw;
    this.list();
  }

  // Unknown values come last in either direction.
  sort(column, button) {
    const sign = button.ariaSort === "ascending" ? -1 : 1;
    const compare = column.className === "number" ? (a, b) => a - b : COLLATOR.compare;
    const inOrder = ([a], [b]) =>
      (a == null || b == null ? (a == null) - (b == null) : sign * compare(a, b));

    for (const other of $("columns").children) other.removeAttribute("aria-sort");
    button.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    this.sorted = tasks.map((task) => [column.value(task), task]).sort(inOrder)
      .map(([, task]) => task);
    this.list();
  }

  list() {
    this.listed = this.sorted.filter((task) => task.isListed);
    $("count").textContent = show.count(this.listed.length) +
      (this.listed.length < tasks.length ? ` of ${show.count(tasks.length)}` : "");
    $("rows").parentNode.style.height =
      `${Math.min(this.listed.length * ROW_HEIGHT, TALLEST_SCROLL)}px`;
    $("scroller").scrollTop = 0;
    this.draw();
  }

  rowFor(task) {
    const row = element("div", "row", ...COLUMNS.map(({ value, render = String, className }) => {
      const cell = element("div", className, value(task) == null ? null : render(value(task)));
      cell.role = "cell";
      cell.title = className === "number" ? "" : cell.textContent;
      return cell;
    }));
    row.role = "row";
    row.tabIndex = 0;
    row.onclick = () => openDetails(task);
    row.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault(); // or the same key press would close the dialog again
      openDetails(task);
    };
    return row;
  }

  draw() {
    const { scrollTop, scrollHeight, clientHeight } = $("scroller");
    const fitting = Math.round(clientHeight / ROW_HEIGHT);
    const progress = scrollTop / Math.max(scrollHeight - clientHeight, 1);
    const first = Math.round(clamp(progress, 0, 1) * (this.listed.length - fitting));

    $("rows").replaceChildren(
      ...this.listed.slice(first, first + fitting).map((task) => this.rowFor(task)));
  }
}
