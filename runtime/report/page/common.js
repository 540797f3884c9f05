// Formatting, elements and canvases. Users' text reaches the page only as text nodes.
"use strict";

const $ = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const cut = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child != null));
  return node;
}

// The colour variable of each state, outcome and status.
const TONES = {
  done: "done", finished: "done",
  failed: "failed", timeout: "failed", killed: "failed",
  interrupted: "stopped", cancelled: "stopped", stale: "stopped", stopped: "stopped",
  running: "running",
  pending: "waiting", blocked: "waiting",
};

function toned(tone, node) {
  node.style.setProperty("--tone", `var(--${tone})`);
  return node;
}

const dot = (tone, text) => toned(tone, element("span", "dot", text));

// Leaves out the terms whose value is unknown.
function definitions(entries) {
  const known = Object.entries(entries).filter(([, value]) => value != null && value !== "");
  const pair = ([term, value]) => [element("dt", "", term), element("dd", "", value)];
  return element("dl", "", ...known.flatMap(pair));
}

const unlessUnknown = (format) => (value) => (value == null ? null : format(value));
const twoDigits = (number) => String(number).padStart(2, "0");

const show = {
  count: (number) => number.toLocaleString("en"),
  some: (number, noun) => `${show.count(number)} ${noun}${number === 1 ? "" : "s"}`,
  percent: unlessUnknown((percent) => `${Math.round(percent)}%`),
  date: unlessUnknown((unix) =>
    new Date(unix * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })),
  seconds: unlessUnknown((seconds) => {
    const whole = Math.round(seconds);
    if (seconds < 0.9995) return `${(seconds * 1000).toFixed(seconds < 0.00995 ? 1 : 0)}ms`;
    if (whole < 60) return `${seconds.toFixed(seconds < 9.995 ? 2 : 1)}s`;
    if (whole < 3600) return `${Math.floor(whole / 60)}m${twoDigits(whole % 60)}s`;
    return `${Math.floor(whole / 3600)}h${twoDigits(Math.floor(whole / 60) % 60)}m`;
  }),
  bytes: unlessUnknown((bytes) => {
    const power = clamp(Math.floor(Math.log2(bytes) / 10), 0, 4);
    const value = bytes / 1024 ** power;
    return value.toFixed(power && value < 100 ? 1 : 0) + ["B", "KiB", "MiB", "GiB", "TiB"][power];
  }),
  joules: unlessUnknown((joules) => {
    if (joules >= 3.6e6) return `${(joules / 3.6e6).toFixed(1)}kWh`;
    return joules >= 3600 ? `${(joules / 3600).toFixed(1)}Wh` : `${Math.round(joules)}J`;
  }),
};

// Clears a canvas at the screen's own resolution, and returns it with the theme's colours.
function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const style = getComputedStyle(canvas);
  const pen = canvas.getContext("2d");
  const colours = {};
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11.5px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
  return { pen, width, height, colour };
}

// Returns a function that asks for one call of 'draw' before the next frame.
function oncePerFrame(draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}

// Shows 'lines' beside the pointer, or hides the tip when there are none.
function showTip(event, ...lines) {
  const tip = $("tip");
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", "", line)));
  tip.hidden = !tip.firstChild;
  tip.style.left = "0";
  tip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${clamp(event.clientY + 16, 0, innerHeight - tip.offsetHeight - 8)}px`;
}

// The first index whose item passes 'test', which the later ones must pass too.
function firstIndex(items, test) {
  let low = 0;
  for (let high = items.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (test(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}
