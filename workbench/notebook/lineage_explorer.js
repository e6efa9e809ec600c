// Pan and zoom happen here. All else is asked of lineage_explorer.py, which escapes what it sends.

const LAYOUT = `
  <div class="wb-bar">
    <input type="search" placeholder="Search names, columns, owners" aria-label="Search">
    <div class="wb-matches"></div>
    <button class="wb-in" title="Zoom in">+</button>
    <button class="wb-out" title="Zoom out">−</button>
    <button class="wb-fit">Fit</button>
    <button class="wb-isolate" title="Draw only the selection's ancestors and descendants" disabled>
      Only these
    </button>
    <button class="wb-reset">Start over</button>
    <span class="wb-caption"></span>
  </div>
  <div class="wb-body">
    <div class="wb-stage">
      <div class="wb-canvas"></div>
      <svg class="wb-map" preserveAspectRatio="none"></svg>
    </div>
    <div class="wb-panel"></div>
  </div>`;
const MAX_FIT_SCALE = 1.3;
const DEFAULT_SCALE = 0.9; // used when fitting the graph would need less than MIN_FIT_SCALE
const MIN_FIT_SCALE = 0.55;
const [MIN_HEIGHT, MAX_HEIGHT] = [140, 560]; // the canvas, which is as high as its picture needs
const MARGIN = 32;

function getBounds(elements) {
  const boxes = elements.map((element) => element.getBBox());
  const x = Math.min(...boxes.map((box) => box.x));
  const y = Math.min(...boxes.map((box) => box.y));
  const width = Math.max(...boxes.map((box) => box.x + box.width)) - x;
  const height = Math.max(...boxes.map((box) => box.y + box.height)) - y;
  return { x, y, width, height };
}

function renderRectangle({ x, y, width, height }, name) {
  return `<rect x="${x}" y="${y}" width="${width}" height="${height}" class="${name}"/>`;
}

// `map` shows the whole picture in small while only a part of it is in view.
function createCamera(canvas, map) {
  let [x, y, scale] = [0, 0, 1];
  let graphBounds = null;
  let applyFraming = () => {}; // repeated when the canvas changes size, until the user takes over
  const getFitScale = ({ width, height }, room = canvas.clientHeight) =>
    Math.min((canvas.clientWidth - MARGIN) / width, (room - MARGIN) / height, MAX_FIT_SCALE);

  function applyViewBox() {
    if (!graphBounds) return;
    const seen = { x, y, width: canvas.clientWidth / scale, height: canvas.clientHeight / scale };
    canvas.firstElementChild.setAttribute("viewBox", Object.values(seen).join(" "));
    map.lastElementChild.outerHTML = renderRectangle(seen, "wb-seen");
    map.classList.toggle("wb-needed", scale > 1.5 * getFitScale(graphBounds));
  }

  function centerOn(left, top) {
    [x, y] = [left - canvas.clientWidth / scale / 2, top - canvas.clientHeight / scale / 2];
    applyViewBox();
  }

  function frameBox(box, smallest) {
    applyFraming = () => {
      if (!canvas.clientWidth) return;
      scale = getFitScale(box) < smallest ? DEFAULT_SCALE : getFitScale(box);
      const width = Math.min(box.width, (canvas.clientWidth - MARGIN) / scale);
      centerOn(box.x + width / 2, box.y + box.height / 2);
    };
    applyFraming();
  }

  function drawMinimap() {
    const nodes = [...canvas.querySelectorAll(".node")];
    const boxes = nodes.map((node) => renderRectangle(node.getBBox(), node.classList[1] ?? ""));
    map.setAttribute("viewBox", Object.values(graphBounds).join(" "));
    map.innerHTML = `${boxes.join("")}<rect/>`;
    applyViewBox();
  }

  // Takes in a new picture. Nothing can be measured until the canvas is on the page.
  function open(onHeight) {
    graphBounds = null;
    applyFraming = () => {
      if (!canvas.clientWidth) return;
      canvas.querySelector(".graph").removeAttribute("transform");
      graphBounds = getBounds([...canvas.querySelectorAll(".node, .edge")]);
      const fitted = getFitScale(graphBounds, MAX_HEIGHT);
      const needed = graphBounds.height * (fitted < MIN_FIT_SCALE ? DEFAULT_SCALE : fitted) + MARGIN;
      onHeight(Math.min(Math.max(needed, MIN_HEIGHT), MAX_HEIGHT));
      drawMinimap();
      frameBox(graphBounds, MIN_FIT_SCALE);
    };
    applyFraming();
  }

  function move(right, down) {
    applyFraming = applyViewBox;
    [x, y] = [x - right / scale, y - down / scale];
    applyViewBox();
  }

  function zoom(factor, left = canvas.clientWidth / 2, top = canvas.clientHeight / 2) {
    move(-left, -top);
    scale = Math.min(8, Math.max(0.005, scale * factor));
    move(left, top);
  }

  map.onpointerdown = map.onpointermove = (event) => {
    if (!event.buttons) return;
    const point = new DOMPoint(event.x, event.y).matrixTransform(map.getScreenCTM().inverse());
    applyFraming = applyViewBox;
    centerOn(point.x, point.y);
  };

  const resizeObserver = new ResizeObserver(() => applyFraming());
  resizeObserver.observe(canvas);
  const fit = () => frameBox(graphBounds, 0);
  const focus = (elements) => frameBox(getBounds(elements), DEFAULT_SCALE);
  return { open, drawMinimap, fit, focus, move, zoom, stop: () => resizeObserver.disconnect() };
}

function render({ model, el }) {
  el.classList.add("wb-explorer");
  el.innerHTML = LAYOUT;
  const findPart = (name) => el.querySelector(`.wb-${name}`);
  const [canvas, panel, matches] = ["canvas", "panel", "matches"].map(findPart);
  const input = el.querySelector("input");
  const view = createCamera(canvas, findPart("map"));
  const node = (index) => canvas.querySelector(`[id="n${index}"]`);
  const sendRequest = (action, ...values) => {
    el.classList.add("wb-busy");
    model.send({ action, arguments: values });
  };

  function drawGraph({ svg, caption }) {
    canvas.innerHTML = svg.slice(svg.indexOf("<svg"));
    canvas.querySelectorAll("title, .graph > text").forEach((element) => element.remove());
    findPart("caption").textContent = caption;
    findPart("isolate").disabled = true;
    el.classList.add("wb-drawn");
    view.open((height) => {
      el.style.setProperty("--height", `${height}px`);
      el.classList.toggle("wb-low", height < 0.6 * MAX_HEIGHT); // the panel then goes below
    });
  }

  function highlightNodes({ highlighted, selected = [] }) {
    const ids = new Set(highlighted?.map((index) => `n${index}`));
    for (const element of canvas.querySelectorAll(".node, .edge")) {
      const isHighlighted = element.id.split("-").every((id) => ids.has(id));
      element.classList.toggle("wb-dim", highlighted !== null && !isHighlighted);
      element.classList.toggle("wb-selected", selected.some((n) => element.id === `n${n}`));
    }
    findPart("isolate").disabled = highlighted === null;
    view.drawMinimap();
  }

  function showPanel(html) {
    panel.innerHTML = html;
    panel.scrollTop = 0;
    for (const cell of panel.querySelectorAll(".wb-columns td:first-child")) {
      const column = cell.textContent;
      cell.replaceChildren(createButton(column, () => sendRequest("trace_column", column)));
    }
  }

  let entered = null; // the text on which Enter was pressed before its matches came
  function showMatches(found, text) {
    if (text !== input.value) return;
    const choose = (id) => () => {
      matches.replaceChildren();
      sendRequest("reveal_node", id);
    };
    const buttons = found.map(([id, name, where]) => createButton(`${name} · ${where}`, choose(id)));
    matches.replaceChildren(...(buttons.length || !text ? buttons : ["Nothing matches."]));
    if (entered === text) buttons[0]?.click();
    entered = null;
  }

  function handleResponse(response) {
    el.classList.remove("wb-busy");
    if ("panel" in response) showPanel(response.panel);
    if ("svg" in response) drawGraph(response);
    if ("highlighted" in response) highlightNodes(response);
    if ("focus" in response) view.focus(response.focus.map(node));
    if ("matches" in response) showMatches(response.matches, response.text);
  }

  let searchTimer;
  input.oninput = () => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(() => sendRequest("search_nodes", input.value), 150);
  };
  input.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    clearTimeout(searchTimer);
    sendRequest("search_nodes", (entered = input.value));
  };

  canvas.onpointerdown = (down) => {
    if (down.button) return;
    let [last, dragged] = [down, false];
    canvas.setPointerCapture(down.pointerId);
    canvas.onpointermove = (event) => {
      dragged ||= Math.hypot(event.x - down.x, event.y - down.y) > 4;
      if (!dragged) return;
      view.move(event.x - last.x, event.y - last.y);
      last = event;
    };
    canvas.onpointerup = () => {
      canvas.onpointermove = canvas.onpointerup = null;
      const id = down.target.closest(".node")?.id;
      if (!dragged) sendRequest("click_node", id ? Number(id.slice(1)) : null);
    };
  };
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // a plain wheel scrolls the notebook
    event.preventDefault();
    const box = canvas.getBoundingClientRect();
    view.zoom(Math.exp(-event.deltaY / 300), event.x - box.x, event.y - box.y);
  };
  findPart("in").onclick = () => view.zoom(1.4);
  findPart("out").onclick = () => view.zoom(1 / 1.4);
  findPart("fit").onclick = view.fit;
  findPart("isolate").onclick = () => sendRequest("isolate_selection");
  findPart("reset").onclick = () => sendRequest("reset_view");

  model.on("msg:custom", handleResponse);
  sendRequest("draw_graph");
  return () => {
    model.off("msg:custom", handleResponse);
    view.stop();
  };
}

function createButton(text, onclick) {
  return Object.assign(document.createElement("button"), { textContent: text, onclick });
}

export default { render };
