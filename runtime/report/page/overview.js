// The parts of the page that are plain text: figures, remarks, provenance and a task's details.
"use strict";

const LINES_SHOWN = 200;

const { summary } = report;
const distinct = (values) => [...new Set(values)].filter((value) => value != null);
const statesPresent = report.state_names.filter((state) => summary[state]);

function listOf(values, limit) {
  const more = values.length - limit;
  return values.slice(0, limit).join(", ") + (more > 0 ? ` and ${show.count(more)} more` : "");
}

function showHeader() {
  const name = report.run_dir.split("/").at(-1).replace(/\.run$/, "");
  const sessions = report.sessions.filter((session) => session.pass === summary.pass);
  const hosts = distinct(report.slots.map((slot) => slot.host));
  const models = listOf(distinct(report.slots.map((slot) => slot.model)), 3);

  document.title = `${name} · gpufarm`;
  $("title").textContent = name;
  $("status").append(toned(TONES[summary.status], element("span", "badge", summary.status)));
  $("subtitle").textContent = [
    show.date(sessions[0]?.start),
    hosts.length && `${show.some(report.slots.length, slotNoun)} on ${listOf(hosts, 2)}`,
    models,
    summary.pass > 1 && `pass ${summary.pass}`,
    sessions.length > 1 && `${sessions.length} sessions`,
  ].filter(Boolean).join("  ·  ");
}

function addFigure(label, value, ...detail) {
  if (value == null) return;
  $("figures").append(element("div", "figure", element("span", "quiet", label),
    element("strong", "", value), element("div", "legend", ...detail)));
}

function showFigures() {
  const { wall_seconds: wall, lower_bound_seconds: bound, gpu_hours: hours } = summary;
  const others = statesPresent.filter((state) => state !== "done");
  const showHours =
    unlessUnknown((value) => value.toFixed(value < 0.1 ? 4 : value < 100 ? 2 : 0));

  addFigure("Tasks done",
    element("span", "", show.count(summary.done),
      element("small", "quiet", ` of ${show.count(summary.tasks)}`)),
    ...others.map((state) => dot(TONES[state], `${show.count(summary[state])} ${state}`)));
  addFigure("Wall time", show.seconds(wall),
    bound ? `${(wall / bound).toFixed(2)}× its bound of ${show.seconds(bound)}` : null);
  if (summary.busy_fraction != null) {
    addFigure(hasCards ? "Cards busy" : "Slots busy", show.percent(100 * summary.busy_fraction),
      summary.gpu_busy_percent == null
        ? `${show.seconds(summary.idle_seconds)} idle in all`
        : `mean utilisation ${show.percent(summary.gpu_busy_percent)}`);
  }
  addFigure("GPU-hours", showHours(hours), `${showHours(summary.busy_gpu_hours)} in tasks`);
  addFigure("Energy", show.joules(summary.card_energy_joules ?? summary.energy_joules),
    summary.card_energy_joules == null ? "in the tasks measured" : "of the cards, while sampled");
}

function showRemarks() {
  const add = (label, tone) => (text) =>
    $("remarks").append(toned(tone, element("li", "", element("b", "", label), text)));
  report.notes.forEach(add("Note", "stopped"));
  report.advice.forEach(add("Advice", "done"));
}

function showShares() {
  const idle = summary.idle_seconds_by_cause;
  const total = summary.busy_seconds + summary.idle_seconds;
  const shares = [
    ["Running tasks", summary.busy_seconds, "done"],
    ["Start-up", idle.startup, "waiting"],
    ["Gaps", idle.gaps, "waiting"],
    ["Dependencies", idle.dependencies, "waiting"],
    ["Tail", idle.tail, "waiting"],
    ...(idle.retired ? [["Out of use", idle.retired, "failed"]] : []),
  ];

  if (!total) $("shares").append(element("span", "quiet", "No slot was held."));
  for (const [label, seconds, tone] of total ? shares : []) {
    const percent = `${((100 * seconds) / total).toFixed(1)}%`;
    const fill = element("div");
    fill.style.width = percent;
    $("shares").append(element("span", "", label), toned(tone, element("div", "meter", fill)),
      element("span", "number", percent));
  }
}

function foldable(heading, isOpen, entries) {
  const node = element("details", "", element("summary", "", heading), definitions(entries));
  node.open = isOpen;
  return node;
}

function showProvenance() {
  const ofSlots = (key) => listOf(distinct(report.slots.map((slot) => slot[key])), 16);

  $("provenance").append(definitions({
    "Run directory": report.run_dir,
    Hosts: ofSlots("host"),
    CPU: ofSlots("cpu_model"),
    GPU: ofSlots("model"),
    UUIDs: ofSlots("gpu"),
    Driver: ofSlots("driver_version"),
    Runtime: ofSlots("runtime_version"),
    Packages: Object.entries(report.packages)
      .map(([name, versions]) => `${name} ${versions.join(" and ")}`).join(", "),
  }));
  for (const session of report.sessions) {
    const heading = `Session ${session.number}, pass ${session.pass}: ${session.status}`;
    $("provenance").append(foldable(heading, session === report.sessions.at(-1), {
      Started: show.date(session.start),
      Lasted: show.seconds(session.seconds),
      "Stopped by": session.stop_reason,
      Command: session.command_line,
      Directory: session.directory,
      Job: session.job_id,
      gpufarm: session.version,
      MPI: session.mpi_version,
      "Git commit": session.git_commit?.concat(session.git_dirty ? " (dirty)" : ""),
      Modules: session.modules?.replaceAll(":", "  "),
      Variables: Object.entries(session.variables).map((pair) => pair.join("=")).join("\n"),
    }));
  }
}

const describeAttempt = (attempt) =>
  [attempt.cause ?? attempt.outcome, show.seconds(attempt.seconds), attempt.place.label]
    .filter(Boolean).join("  ·  ");

function linesOf(lines) {
  const more = lines.length - LINES_SHOWN;
  const rest = more > 0 ? [`and ${show.count(more)} more`] : [];
  return [...lines.slice(0, LINES_SHOWN), ...rest].join("\n") || null;
}

function attemptDetails(attempt, isOpen) {
  const heading = `Attempt ${attempt.number}: ${describeAttempt(attempt)}`;
  return foldable(dot(TONES[attempt.outcome], heading), isOpen, {
    Started: attempt.start == null
      ? `in pass ${attempt.place.pass}` : `${show.seconds(attempt.start)} into the run`,
    CPUs: attempt.place.cpus,
    "CPU time": show.seconds(attempt.cpuSeconds),
    "Peak memory": show.bytes(attempt.rssBytes),
    "GPU utilisation": show.percent(attempt.gpuPercent),
    "GPU memory": show.bytes(attempt.gpuBytes),
    "GPU energy": show.joules(attempt.gpuJoules),
    Flags: attempt.flags,
    "Started cold": attempt.coldReason,
    Scripts: attempt.scripts?.trim(),
    Inputs: linesOf(entriesOf(attempt.inputs).filter(([version]) => /^\w/.test(version))
      .map((entry) => entry.join(" "))),
    Packages: linesOf(entriesOf(attempt.packages).map(([version, name]) => `${name} ${version}`)),
    Outputs: linesOf(entriesOf(attempt.outputs).map(([, path]) => path)),
    Log: attempt.log && `${report.run_dir}/${attempt.log}`,
  });
}

function openDetails(task, chosen = task.attempts.at(-1)) {
  const close = element("button", "", "Close");
  const body = element("div", "",
    element("div", "heading", element("h2", "", `Task ${task.id}`),
      dot(TONES[task.state], task.state), element("div", "controls", close)),
    element("pre", "", task.command),
    definitions({
      Name: task.name,
      Line: task.line,
      Tags: task.tags,
      "Stale since": task.stale,
      Median: task.spread == null
        ? null : `${show.seconds(task.median)} ± ${show.seconds(task.spread)}`,
    }),
    task.tail ? element("span", "quiet", "Last lines of output") : null,
    task.tail ? element("pre", "", task.tail) : null);

  for (const attempt of task.attempts) body.append(attemptDetails(attempt, attempt === chosen));
  close.onclick = () => $("details").close();
  $("details").onclick = (event) => event.target === $("details") && $("details").close();
  $("details").replaceChildren(body);
  $("details").showModal();
  $("tip").hidden = true;
}
