// Unpacks the arrays that view_html.c writes. Times are seconds on the pass's own clock.
"use strict";

const report = JSON.parse($("data").textContent);
const hasCards = report.slots.some((slot) => slot.vendor);
const slotNoun = hasCards ? "card" : "slot";

const places = report.places.map(([label, cpus, pass, lanes]) => ({ label, cpus, pass, lanes }));

function unpackAttempt(task, record) {
  const [number, outcome, place, start, held, isMeasured, flags, scripts, coldReason,
    cpuSeconds, rssBytes, log, gpuPercent, gpuBytes, gpuMillijoules, cause,
    inputs, packages, outputs] = record;
  return {
    task, number, start, log, cause, cpuSeconds, rssBytes, gpuPercent, gpuBytes,
    inputs, packages, outputs,
    end: start + held,
    seconds: isMeasured ? held : null,
    outcome: report.outcome_names[outcome],
    place: places[place],
    flags: flags ? report.flag_names.filter((_, bit) => (flags >> bit) & 1).join(" ") : null,
    scripts: report.strings[scripts],
    coldReason: report.strings[coldReason],
    gpuJoules: gpuMillijoules == null ? null : gpuMillijoules / 1000,
  };
}

// The [version, path] pairs of an attempt's list, with those of the sets that it names.
const entriesOf = (list) => (report.strings[list] ?? "").split("\n").filter(Boolean)
  .flatMap((line) => {
    const [version, path] = line.split(/ (.*)/s);
    return version === "set" ? entriesOf(report.sets[path]) : [[version, path]];
  });

function unpackTask([id, line, state, command, attempts, median, name, tags, spread, tail, stale]) {
  const task = { id, line, command, median, name, spread, tail, stale, isListed: true };
  task.state = report.state_names[state];
  task.tags = tags?.trim().replaceAll("\n", "  ");
  task.attempts = attempts.map((record) => unpackAttempt(task, record));
  task.latest = task.attempts.at(-1)?.start == null ? {} : task.attempts.at(-1);
  task.seconds = median ?? task.latest.seconds;
  return task;
}

const tasks = report.tasks.map(unpackTask);
report.tasks = null;

const titleOf = (task) => (task.name ? `${task.name}: ${task.command}` : task.command);

// Deals attempts into tracks in which none overlap, as they do on a shared card.
function dealTracks(attempts) {
  const tracks = [];
  for (const attempt of attempts.sort((a, b) => a.start - b.start)) {
    const free = tracks.find((track) => track.at(-1).end <= attempt.start + 0.001);
    if (free) free.push(attempt);
    else tracks.push([attempt]);
  }
  return tracks;
}

// One for each slot, then one for each host that ran tasks without a slot.
function buildLanes() {
  const newLane = (label, slot) => ({ label, slot, attempts: [], samples: [] });
  const ofSlots = report.slots.map((slot) => newLane(`${slot.host}:${slot.slot}`, slot));
  const ofHosts = new Map();

  for (const attempt of tasks.flatMap((task) => task.attempts)) {
    const { label, lanes } = attempt.place;
    if (attempt.start == null) continue;
    for (const index of lanes) ofSlots[index].attempts.push(attempt);
    if (lanes.length) continue;
    if (!ofHosts.has(label)) ofHosts.set(label, newLane(label, null));
    ofHosts.get(label).attempts.push(attempt);
  }
  for (let [index, start, samples] of report.curves) {
    for (const [end, percent, bytes] of samples) {
      ofSlots[index].samples.push({ start, end, percent, bytes });
      start = end;
    }
  }
  return [...ofSlots, ...ofHosts.values()].map((lane) => ({
    ...lane,
    tracks: dealTracks(lane.attempts),
    fullBytes: lane.samples.reduce((most, { bytes }) => Math.max(most, bytes),
      lane.slot?.memory_bytes ?? 1),
  }));
}

const lanes = buildLanes();
