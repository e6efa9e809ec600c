// The controls, the read-out and the drag to zoom. price_explorer.py draws the chart.

const LAYOUT = `
  <div class="wb-controls">
    <label>Product <select name="product"></select></label>
    <label>Window <select name="every"></select></label>
    <label>Range <select name="last"></select></label>
    <label>VWAP restarts each <select name="anchor"></select></label>
    <label><input type="checkbox"> Follow new trades</label>
  </div>
  <div class="wb-readout"></div>
  <div class="wb-chart"><div class="wb-picture"></div><div class="wb-cursor" hidden></div></div>`;
const CHOICES = {
  every: ["auto", "1s", "15s", "1m", "5m", "15m", "1h", "4h", "1d", "1w"],
  last: ["all", "5m", "15m", "1h", "6h", "1d", "1w", "1mo"],
  anchor: ["range", "day", "window"],
};
const HINT = "Point at a candle to read it. Drag to zoom in, and double-click to zoom out.";
const POLL_MILLISECONDS = 1000;

function render({ model, el }) {
  el.classList.add("wb-prices");
  el.innerHTML = LAYOUT;
  const [readout, chart, picture, cursor] = ["readout", "chart", "picture", "cursor"].map((name) =>
    el.querySelector(`.wb-${name}`),
  );
  const follow = el.querySelector("input");
  let drawn = { products: [], windows: [], plot: [0, 1] };
  let [waiting, pressed, problem] = [false, null, ""];

  function set(values) {
    for (const [name, value] of Object.entries(values)) model.set(name, value);
    model.save_changes();
  }

  function showControls() {
    const chosen = {
      product: model.get("product") || drawn.product,
      last: model.get("between").length ? "zoomed" : model.get("last"),
    };
    for (const select of el.querySelectorAll("select")) {
      const value = chosen[select.name] ?? model.get(select.name);
      const choices = [...new Set([...(CHOICES[select.name] ?? drawn.products), value])];
      // Replacing the options would close a list that the user has open.
      if (String(choices) !== String([...select.options].map((option) => option.value))) {
        select.replaceChildren(...choices.map((choice) => new Option(choice, choice)));
      }
      if (select.value !== value) select.value = value;
    }
    follow.checked = model.get("follow");
  }

  function say(text) {
    readout.textContent = problem || text;
    readout.classList.toggle("wb-problem", Boolean(problem));
  }

  function receive(answer) {
    waiting = false;
    if (answer.error) problem = answer.error;
    if (answer.svg) {
      [drawn, problem] = [answer, ""];
      picture.innerHTML = answer.svg;
      picture.querySelector("style")?.remove(); // matplotlib's would apply to the whole page
      el.classList.add("wb-drawn");
      showControls();
    }
    if (problem || cursor.hidden) say(HINT);
  }

  function ask(request) {
    waiting = true;
    model.send(request);
  }

  function windowAt(event) {
    const [box, [left, right]] = [chart.getBoundingClientRect(), drawn.plot];
    const share = ((event.clientX - box.x) / box.width - left) / (right - left);
    const count = drawn.windows.length;
    return Math.max(0, Math.min(count - 1, Math.floor(share * count)));
  }

  const covered = (event) => [pressed ?? windowAt(event), windowAt(event)].sort((a, b) => a - b);

  chart.onpointermove = (event) => {
    if (!drawn.windows.length) return;
    const [[first, last], [left, right]] = [covered(event), drawn.plot];
    const width = (right - left) / drawn.windows.length;
    cursor.style.left = `${100 * (left + first * width)}%`;
    cursor.style.width = `${100 * (last - first + 1) * width}%`;
    cursor.hidden = false;
    say(drawn.windows[windowAt(event)][1]);
  };
  chart.onpointerleave = () => {
    cursor.hidden = true;
    say(HINT);
  };
  chart.onpointerdown = (event) => {
    if (event.button) return;
    pressed = windowAt(event);
    chart.setPointerCapture(event.pointerId);
  };
  chart.onpointerup = (event) => {
    const [first, last] = covered(event);
    [pressed, cursor.hidden] = [null, true];
    if (first === last) return;
    const end = drawn.windows[last + 1]?.[0] ?? model.get("between")[1] ?? null;
    set({ between: [drawn.windows[first][0], end] });
  };
  chart.ondblclick = () => set({ between: [] });
  for (const select of el.querySelectorAll("select")) {
    const unzoom = select.name === "last" ? { between: [] } : {};
    select.onchange = () => set({ [select.name]: select.value, ...unzoom });
  }
  follow.onchange = () => set({ follow: follow.checked });

  // The page asks, so nothing is queried for an explorer that nobody is looking at.
  const timer = setInterval(() => {
    const box = el.getBoundingClientRect();
    const isSeen = !document.hidden && box.bottom > 0 && box.top < window.innerHeight;
    if (model.get("follow") && isSeen && !waiting && pressed === null) ask("poll");
  }, POLL_MILLISECONDS);

  model.on("msg:custom", receive);
  model.on("change", showControls);
  ask("show");
  return () => {
    clearInterval(timer);
    model.off("msg:custom", receive);
    model.off("change", showControls);
  };
}

export default { render };
