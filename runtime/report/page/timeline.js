// The timeline. Only the lanes and bars in view are drawn, and at most one bar for each pixel.
"use strict";

const LABEL_WIDTH = 132;
const RIGHT_MARGIN = 8;
const BAR_HEIGHT = 22;
const TALLEST_STACK = 66;
const CURVE_HEIGHT = 30;
const LANE_GAP = 12;
const SHORTEST_VIEW = 0.001;
const TICK_STEPS = [0.0001, 0.001, 0.01, 0.1].flatMap((unit) => [unit, 2 * unit, 5 * unit])
  .concat(1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400);

function showTick(seconds, step) {
  const digits = Math.max(0, -Math.floor(Math.log10(step)));
  const exact = Number(seconds.toFixed(digits));
  const parts = [[Math.floor(exact / 3600), "h"], [Math.floor(exact / 60) % 60, "m"],
    [Number((exact % 60).toFixed(digits)), "s"]];
  return parts.filter(([value]) => value).map((part) => part.join("")).join(" ") || "0";
}

class Timeline {
  wall = Math.max(summary.wall_seconds, SHORTEST_VIEW);
  from = 0;
  span = this.wall;
  drag = null;
  redraw = oncePerFrame(() => this.draw());

  constructor() {
    let top = 0;
    for (const lane of lanes) {
      const tracks = Math.max(lane.tracks.length, 1);
      lane.top = top;
      lane.barsHeight = Math.min(tracks * BAR_HEIGHT, TALLEST_STACK);
      lane.trackHeight = lane.barsHeight / tracks;
      lane.height = Math.max(lane.barsHeight + (lane.samples.length ? CURVE_HEIGHT + 3 : 0), 28);
      top += lane.height + LANE_GAP;
    }
    $("timeline").parentNode.style.height = `${top}px`;
    $("timeline").style.height = `${$("lanes").clientHeight}px`;
    this.showLegend();
    this.listen();
  }

  showLegend() {
    const seen = new Set(lanes.flatMap((lane) => lane.attempts.map((attempt) => attempt.outcome)));
    const outcomes = report.outcome_names.filter((outcome) => seen.has(outcome));
    $("legend").append(...outcomes.map((outcome) => dot(TONES[outcome], outcome)));
    if (lanes.some((lane) => lane.samples.length))
      $("legend").append(dot("use", "GPU utilisation"), dot("memory", "GPU memory"));
  }

  x(seconds) {
    return LABEL_WIDTH + ((seconds - this.from) / this.span) * this.plotWidth;
  }

  timeAt(x) {
    return this.from + ((x - LABEL_WIDTH) / this.plotWidth) * this.span;
  }

  look(from, span) {
    this.span = clamp(span, SHORTEST_VIEW, this.wall);
    this.from = clamp(from, 0, this.wall - this.span);
    this.redraw();
  }

  zoom(factor, centre = this.from + this.span / 2) {
    const span = clamp(this.span * factor, SHORTEST_VIEW, this.wall);
    this.look(centre - ((centre - this.from) * span) / this.span, span);
  }

  pan(pixels) {
    this.look(this.from + (pixels / this.plotWidth) * this.span, this.span);
  }

  // The part of a list, ordered in time, that is in view.
  inView(items) {
    return items.slice(firstIndex(items, (item) => item.end >= this.from),
      firstIndex(items, (item) => item.start > this.from + this.span));
  }

  drawAxis(paper) {
    const axis = surface($("axis"));
    const wanted = (this.span * 90) / this.plotWidth;
    const step = TICK_STEPS.find((each) => each >= wanted) ?? Math.ceil(wanted / 86400) * 86400;

    axis.pen.fillStyle = axis.colour("quiet");
    axis.pen.textAlign = "center";
    paper.pen.fillStyle = paper.colour("rule");
    for (let tick = Math.ceil(this.from / step); tick * step <= this.from + this.span; tick++) {
      const x = Math.round(this.x(tick * step));
      if (x < axis.width - 20) axis.pen.fillText(showTick(tick * step, step), x, 11);
      paper.pen.fillRect(x, 0, 1, paper.height);
    }
  }

  drawLabel({ pen, colour }, lane, y) {
    const { slot } = lane;
    const label = lane.label.length > 19 ? `…${lane.label.slice(-18)}` : lane.label;
    const busy = slot && `${show.percent(100 * slot.busy_fraction)} busy`;

    pen.fillStyle = colour("ink");
    pen.fillText(label, 0, y + 8, LABEL_WIDTH - 8);
    pen.fillStyle = colour(slot?.retired == null ? "quiet" : "failed");
    pen.fillText(slot?.retired == null ? busy ?? `no ${slotNoun}` : "out of use", 0, y + 22);
  }

  drawBar({ pen, colour, width }, attempt, y, height) {
    const left = Math.max(this.x(attempt.start), LABEL_WIDTH);
    const length = Math.min(this.x(attempt.end), width) - left;

    pen.globalAlpha = attempt.task.isListed ? 1 : 0.18;
    pen.fillStyle = colour(TONES[attempt.outcome]);
    if (length < 4) {
      const thinnest = attempt.outcome === "done" ? 1 : 2;
      pen.fillRect(Math.floor(left), y, Math.max(Math.ceil(length), thinnest), height);
      return;
    }
    pen.beginPath();
    pen.roundRect(left, y, length - 1, height, 3);
    pen.fill();

    const label = cut(attempt.task.name ?? attempt.task.tags ?? `${attempt.task.id}`, 80);
    const fitting = height > 12 &&
      [label, `${attempt.task.id}`].find((text) => pen.measureText(text).width < length - 11);
    pen.fillStyle = colour("on-bar");
    if (fitting) pen.fillText(fitting, left + 5, y + height / 2 + 0.5);
  }

  // In layers, so that a failure or a filter's match is never lost among its tiny neighbours.
  drawTrack(paper, track, y, height) {
    const layerOf = ({ task, outcome }) => (task.isListed ? 1 + (outcome !== "done") : 0);
    const visible = this.inView(track);

    for (const layer of [0, 1, 2]) {
      let drawnTo = -Infinity;
      for (const attempt of visible) {
        if (layerOf(attempt) !== layer || this.x(attempt.end) <= drawnTo) continue;
        this.drawBar(paper, attempt, y, height);
        drawnTo = Math.floor(this.x(attempt.end)) + 1;
      }
    }
    paper.pen.globalAlpha = 1;
  }

  // A sample stands for the time since the one before, so the curves are steps.
  traceCurve(pen, samples, reading, full, bottom) {
    let previous = null;
    pen.beginPath();
    for (const sample of samples.filter((each) => each[reading] != null)) {
      const y = bottom - clamp(sample[reading] / full, 0, 1) * (CURVE_HEIGHT - 1);
      if (previous?.end === sample.start) pen.lineTo(this.x(sample.start), y);
      else pen.moveTo(this.x(sample.start), y);
      pen.lineTo(this.x(sample.end), y);
      previous = sample;
    }
    pen.stroke();
  }

  drawCurves({ pen, colour }, lane, bottom) {
    const samples = this.inView(lane.samples);

    pen.fillStyle = pen.strokeStyle = colour("use");
    pen.globalAlpha = 0.2;
    for (const { start, end, percent } of samples) {
      const left = Math.round(this.x(start));
      const height = clamp(percent / 100, 0, 1) * (CURVE_HEIGHT - 1);
      pen.fillRect(left, bottom - height, Math.round(this.x(end)) - left, height);
    }
    pen.globalAlpha = 1;
    pen.lineWidth = 1.25;
    this.traceCurve(pen, samples, "percent", 100, bottom);
    pen.strokeStyle = colour("memory");
    this.traceCurve(pen, samples, "bytes", lane.fullBytes, bottom);
  }

  drawLane(paper, lane, y) {
    const { pen } = paper;

    this.drawLabel(paper, lane, y);
    pen.save();
    pen.beginPath();
    pen.rect(LABEL_WIDTH, y, this.plotWidth, lane.height + 1);
    pen.clip();
    pen.fillStyle = paper.colour("sunken");
    pen.fillRect(LABEL_WIDTH, y, this.plotWidth,
      lane.samples.length ? lane.height : lane.barsHeight);
    lane.tracks.forEach((track, index) => this.drawTrack(paper, track, y + index * lane.trackHeight,
      lane.trackHeight - (lane.tracks.length > 1 && lane.trackHeight > 3)));
    this.drawCurves(paper, lane, y + lane.height);
    pen.restore();
  }

  // The waits between sessions are left out of the clock, so a line marks each resume.
  drawResumes({ pen, colour, height }) {
    let seconds = 0;
    pen.fillStyle = colour("ink");
    for (const session of report.sessions.filter(({ pass }) => pass === summary.pass)) {
      if (seconds > this.from) pen.fillRect(Math.round(this.x(seconds)), 0, 1, height);
      seconds += session.seconds;
    }
  }

  draw() {
    const paper = surface($("timeline"));
    const { scrollTop } = $("lanes");
    const first = firstIndex(lanes, (lane) => lane.top + lane.height >= scrollTop);
    const end = firstIndex(lanes, (lane) => lane.top > scrollTop + paper.height);

    this.plotWidth = Math.max(paper.width - LABEL_WIDTH - RIGHT_MARGIN, 1);
    this.drawAxis(paper);
    for (const lane of lanes.slice(first, end)) this.drawLane(paper, lane, lane.top - scrollTop);
    this.drawResumes(paper);
    if (this.drag && !this.drag.isPan) {
      paper.pen.globalAlpha = 0.2;
      paper.pen.fillRect(this.drag.from, 0, this.drag.to - this.drag.from, paper.height);
    }
  }

  pointedAt({ offsetX, offsetY }) {
    const y = offsetY + $("lanes").scrollTop;
    const lane = lanes[firstIndex(lanes, (each) => each.top + each.height > y)];
    if (!lane || y < lane.top || offsetX < LABEL_WIDTH) return { lane };

    const find = (items = [], slack) => {
      const item = items[firstIndex(items, ({ end }) => end >= this.timeAt(offsetX))];
      return item?.start <= this.timeAt(offsetX + slack) ? item : undefined;
    };
    const track = lane.tracks[Math.floor((y - lane.top) / lane.trackHeight)];
    return { attempt: find(track, 2), sample: find(lane.samples, 0) };
  }

  hover(event) {
    const { lane, attempt, sample } = this.pointedAt(event);
    const slot = lane?.slot;

    showTip(event,
      slot && [lane.label, slot.model, slot.pci].filter(Boolean).join("  ·  "),
      slot?.cpus && `CPUs ${slot.cpus}`,
      slot?.retired,
      attempt &&
        dot(TONES[attempt.outcome], `Task ${attempt.task.id}: ${describeAttempt(attempt)}`),
      attempt && element("span", "code", cut(titleOf(attempt.task), 240)),
      attempt?.flags,
      sample?.percent != null && dot("use", `${show.percent(sample.percent)} utilisation`),
      sample?.bytes != null && dot("memory", `${show.bytes(sample.bytes)} of memory`));
  }

  move(event) {
    if (!this.drag) return this.hover(event);
    if (this.drag.isPan) this.pan(this.drag.to - event.offsetX);
    this.drag.to = event.offsetX;
    showTip(event);
    this.redraw();
  }

  release(event) {
    const { drag } = this;
    this.drag = null;
    this.redraw();
    if (!drag || drag.isPan) return;

    const [from, to] = [drag.from, drag.to].map((x) => this.timeAt(x)).sort((a, b) => a - b);
    const { attempt } = this.pointedAt(event);
    if (Math.abs(drag.to - drag.from) > 4) this.look(from, to - from);
    else if (attempt) openDetails(attempt.task, attempt);
  }

  wheel(event) {
    if (event.ctrlKey || event.metaKey)
      this.zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), this.timeAt(event.offsetX));
    else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY))
      this.pan(event.deltaX || event.deltaY);
    else return;
    event.preventDefault();
  }

  listen() {
    const canvas = $("timeline");
    const keys = {
      ArrowLeft: () => this.pan(-80),
      ArrowRight: () => this.pan(80),
      "+": () => this.zoom(0.5),
      "-": () => this.zoom(2),
    };

    canvas.onpointerdown = ({ button, offsetX, shiftKey, pointerId }) => {
      if (button) return;
      this.drag = { from: offsetX, to: offsetX, isPan: shiftKey };
      canvas.setPointerCapture(pointerId);
    };
    canvas.onpointermove = (event) => this.move(event);
    canvas.onpointerup = (event) => this.release(event);
    canvas.onpointercancel = () => (this.drag = null);
    canvas.onpointerleave = (event) => showTip(event);
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    $("lanes").onscroll = this.redraw;
    $("lanes").onkeydown = (event) => keys[event.key]?.();
    $("zoom-in").onclick = keys["+"];
    $("zoom-out").onclick = keys["-"];
    $("zoom-all").onclick = () => this.look(0, this.wall);
  }
}
