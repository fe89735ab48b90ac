// The page shows the state that the server last sent. Text only ever goes into textContent or value,
// so it is never read as HTML.

const $ = (selector, within = document) => within.querySelector(selector);
const chat = new URLSearchParams(location.search).get("chat")?.trim() || "demo";
const query = new URLSearchParams({ chat });
const box = $("#text");

const SECOND = 1000;
const UNREACHABLE = "The server cannot be reached.";
const BLANK = "The message is blank.";

let state = { waiting: [] }; // What waits and why, and the turn.
let last = { id: 0 }; // The last message in the transcript.
let answer = {}; // What the agent has said so far, and in which turn.
let editing = null; // The edit that is open in this tab.

// The sends that the server has not confirmed, and the draft. Both outlast a reload.
const { outbox = [], draft = "" } = JSON.parse(sessionStorage.getItem(chat)) ?? {};

// ---- Requests

async function request(method, path, body, options = { signal: AbortSignal.timeout(15 * SECOND) }) {
  try {
    const headers = { "content-type": "application/json" };
    const response = await fetch(`${path}?${query}`, { method, headers, body: JSON.stringify(body), ...options });
    return { ok: response.ok, isFinal: response.status < 500, error: await response.text() };
  } catch {
    return { ok: false, isFinal: false, error: UNREACHABLE };
  }
}

// Makes a request that the person asked for, and shows its error.
async function act(method, path, body) {
  const { ok, error } = await request(method, path, body);
  if (!ok) setText($("#error"), error);
  return ok;
}

function connect() {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/live?${query}&after=${last.id}`);
  let silence = setTimeout(reconnect, 15 * SECOND);
  function reconnect() {
    clearTimeout(silence);
    socket.onclose = socket.onmessage = null;
    socket.close();
    setText($("#offline"), "The connection is lost. Trying again…");
    setTimeout(connect, SECOND);
  }
  socket.onclose = reconnect;
  socket.onmessage = ({ data }) => {
    clearTimeout(silence);
    silence = setTimeout(reconnect, 15 * SECOND);
    if ($("#offline").textContent && $("#error").textContent === UNREACHABLE) setText($("#error"), "");
    setText($("#offline"), "");
    const update = JSON.parse(data);
    answer = update.answer ?? answer;
    state = update.state ?? state;
    update.state?.messages.forEach(append);
    render();
    renewHold();
  };
}

// ---- Sending

function send() {
  if (!box.value.trim()) return setText($("#error"), BLANK);
  outbox.push({ method: "PUT", key: crypto.randomUUID(), text: box.value });
  box.value = "";
  isFollowing = true;
  if (outbox.length === 1) flush();
  render();
}

// Sends the outbox in order. A send whose fate is unknown is repeated, and its key makes that safe.
async function flush() {
  while (outbox.length) {
    const [first] = outbox;
    const { method, key, text } = first;
    const { ok, isFinal, error } = await request(method, `sends/${key}`, { text });
    if (first.method !== method) continue;
    if (!isFinal) {
      first.error = error;
      render();
      await new Promise((resolve) => setTimeout(resolve, SECOND));
      continue;
    }
    outbox.shift();
    if (!ok) method === "PUT" ? handBack(text, error) : setText($("#error"), error);
    render();
  }
}

// Puts a text that was not sent into the box, ahead of whatever has been typed since.
function handBack(text, why) {
  box.value = box.value ? `${text}\n${box.value}` : text;
  setText($("#error"), why);
}

// ---- Editing

// The queue holds a message while it is edited. If the renewals stop, the hold runs out.
async function openEditor(row) {
  const original = $("p", row).textContent;
  if (!await act("PATCH", `waiting/${row.id}`, { hold: true }) || editing) return;
  const area = Object.assign($("textarea", row), { value: original });
  editing = { row, area, original, path: `waiting/${row.id}`, heldAt: Date.now(), typedAt: Date.now() };
  area.oninput = () => editing.typedAt = Date.now();
  render();
  area.focus();
}

// The server's heartbeat drives this, because browsers slow down the timers of a hidden tab.
function renewHold() {
  if (!editing || editing.area.readOnly) return;
  if (Date.now() - editing.heldAt < 4 * SECOND || Date.now() - editing.typedAt > 300 * SECOND) return;
  editing.heldAt = Date.now();
  editing.renewal = request("PATCH", editing.path, { hold: true });
}

// Ends the hold, and saves the text if there is one. If that fails, the editor stays open.
async function closeEditor(text) {
  const { row, area, path, renewal } = editing;
  if (area.readOnly) return;
  area.readOnly = true;
  await renewal;
  if (await act("PATCH", path, { text, hold: false }) || text === undefined) editing = null;
  area.readOnly = false;
  const hadFocus = row.contains(document.activeElement);
  render();
  if (hadFocus && !editing) (row.isConnected ? $(".edit", row) : box).focus();
}

// Closes the editor without saving. What was typed there goes to the box, unless it is saved already.
function dropEditor(savedText) {
  const { row, area, original, path } = editing;
  editing = null;
  request("PATCH", path, { hold: false }, { keepalive: true });
  if (row.contains(document.activeElement)) box.focus();
  if ([original.replace(/\r\n?/g, "\n"), savedText].includes(area.value)) return;
  handBack(area.value, "The message changed or left the queue. Your edit is in the box.");
}

// ---- Showing

// A screen reader reads a live region again whenever it is written, even with the same text.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function append(message) {
  const textContent = message.attachments ? `${message.text}\n(with attachments)` : message.text;
  $("#transcript").append(Object.assign(document.createElement("p"), { className: message.role, textContent }));
  last = message;
}

function render() {
  if (editing && !editing.area.readOnly) {
    const text = state.waiting.find(({ uuid }) => uuid === editing.row.id)?.text;
    if (text !== editing.original) dropEditor(text);
  }
  const isSaved = last.role === "assistant" && last.turn === answer.turn;
  setText($("#answer"), state.turn && state.turn === answer.turn && !isSaved ? answer.text : "");
  setText($("#status"), status());
  $("#stop").ariaDisabled = !state.turn;
  renderList($("#waiting"), state.waiting, ({ uuid }) => uuid, renderWaiting);
  renderList($("#unsent"), outbox.filter(({ method }) => method === "PUT"), ({ key }) => key, renderUnsent);
}

function status() {
  const { waiting: { length }, reason, until } = state;
  const time = new Date(until).toLocaleTimeString();
  const why = {
    "running": length && "The agent is answering.",
    "held": "A message is being edited.",
    "busy": "No worker is free yet.",
    "later": "Nothing is due yet.",
    "paused": "The chat is paused.",
    "suspended": `The answer is put off until ${time}.`,
    "backing-off": `The answer failed, and is tried again at ${time}.`,
  }[reason];
  return [length && `${length} waiting.`, why].filter(Boolean).join(" ");
}

// Rows are kept from one state to the next, and with them the focus and an open editor.
function renderList(list, items, idOf, renderRow) {
  const [focused, ids] = [document.activeElement, items.map(idOf)];
  for (const row of [...list.children]) if (!ids.includes(row.id)) row.remove();
  items.forEach((item, at) => {
    const row = document.getElementById(ids[at]) ?? $(`#${list.id}-row`).content.firstElementChild.cloneNode(true);
    if (list.children[at] !== row) list.insertBefore(row, list.children[at] ?? null);
    row.id = ids[at];
    setText($("p", row), item.text);
    renderRow(row, item, at);
  });
  if (document.activeElement !== focused) (focused.isConnected ? focused : box).focus();
}

function renderWaiting(row, { uuid, held }, at) {
  const [before, after] = [state.waiting[at - 1]?.uuid, state.waiting[at + 1]?.uuid];
  const button = (name, isEnabled, onclick) => Object.assign($(name, row), { ariaDisabled: !isEnabled, onclick });
  button(".up", before, () => act("PATCH", `waiting/${uuid}`, { move_to: { before } }));
  button(".down", after, () => act("PATCH", `waiting/${uuid}`, { move_to: { after } }));
  button(".edit", !held && !editing, () => openEditor(row));
  button(".cancel", true, () => act("DELETE", `waiting/${uuid}`));
  button(".save", true, () => closeEditor(editing.area.value));
  button(".discard", true, () => closeEditor());
  $("textarea", row).onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) closeEditor();
    onEnter(event, $(".save", row));
  };
  row.classList.toggle("editing", editing?.row === row);
}

function renderUnsent(row, item) {
  setText($("small", row), item.error ? `Not sent yet. ${item.error}` : "Sending…");
  $("button", row).onclick = () => {
    // It may have arrived all the same, so its key is cancelled.
    item.method = "DELETE";
    handBack(item.text, "");
    render();
  };
}

// The transcript follows its end, until the person scrolls up.
const main = $("main");
let [isFollowing, lastTop] = [true, 0];
main.onscroll = () => {
  isFollowing = main.scrollHeight - main.clientHeight - main.scrollTop < 2 || (isFollowing && main.scrollTop >= lastTop);
  lastTop = main.scrollTop;
};
const resizes = new ResizeObserver(() => {
  if (isFollowing) main.scrollTop = main.scrollHeight;
  lastTop = main.scrollTop;
});
[main, main.firstElementChild].forEach((element) => resizes.observe(element));

// ---- Keys and clicks

// Enter starts a new line with Shift or on a touch screen, and is left alone while it confirms an IME's text.
function onEnter(event, button) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  if (!event.repeat) button.click();
}

// The second click of a double click is dropped, since another button may have moved under the pointer.
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (event.detail < 2 && button.ariaDisabled !== "true") return setText($("#error"), "");
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

box.onkeydown = (event) => onEnter(event, $("#send"));
$("#composer").onsubmit = (event) => {
  event.preventDefault();
  send();
  box.focus();
};
$("#stop").onclick = () => {
  act("POST", `turns/${state.turn}/stop`);
  box.focus();
};

const remember = () => sessionStorage.setItem(chat, JSON.stringify({ outbox, draft: box.value }));
document.onvisibilitychange = remember;
addEventListener("pagehide", () => {
  if (editing) dropEditor();
  remember();
});

$("h1").textContent = `Chat: ${chat}`;
document.title = `${chat} – midturn chat`;
box.value = draft;
connect();
flush();
