// The page shows the state that the server last sent. Text only ever goes into textContent or value,
// so it is never read as HTML.

const $ = (selector, within = document) => within.querySelector(selector);
const chat = new URLSearchParams(location.search).get("chat")?.trim() || "demo";
const query = new URLSearchParams({ chat });
const box = $("#text");

const SECOND = 1000;
const UNREACHABLE = "The server cannot be reached.";
const BLANK = "The message is blank.";
const TOO_LATE = 409;

let state = { waiting: [], dropped: [] }; // What waits and why, what the queue gave up, and the turn.
let last = { id: 0 }; // The last message in the transcript.
let answer = {}; // What the agent has said so far, and in which turn.
let isFlushing = false;
let failedAt = 0; // When a request that the person asked for last failed.
let handedBack = ""; // The texts that were last put into the box.
const delivered = []; // The inputs that the transcript's messages were merged from.

// The sends that no state has shown yet, the draft and the open edit. They outlast a reload.
let { outbox = [], draft = "", edit } = JSON.parse(sessionStorage.getItem(chat)) ?? {};
let editing = edit ? { ...edit, heldAt: 0, typedAt: Date.now() } : null;

// ---- Requests

async function request(method, path, body) {
  try {
    const [headers, signal] = [{ "content-type": "application/json" }, AbortSignal.timeout(15 * SECOND)];
    const response = await fetch(`${path}?${query}`, { method, headers, body: JSON.stringify(body), signal });
    return { ok: response.ok, status: response.status, error: await response.text() };
  } catch {
    return { ok: false, error: UNREACHABLE };
  }
}

// Makes a request that the person asked for, and shows its error.
async function act(method, path, body) {
  const { ok, error } = await request(method, path, body);
  if (!ok) {
    failedAt = Date.now();
    setText($("#error"), error);
  }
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
    const isBack = $("#offline").textContent || Date.now() - failedAt > 4 * SECOND;
    if (isBack && $("#error").textContent === UNREACHABLE) setText($("#error"), "");
    setText($("#offline"), "");
    const update = JSON.parse(data);
    answer = update.answer ?? answer;
    if (update.state) {
      state = update.state;
      state.messages.forEach(append);
      // A send that shows in the state has arrived, whatever becomes of its reply. One that was confirmed a
      // while ago and does not show has been cancelled.
      const isOver = ({ key, sentAt }) => stored().some((input) => input.key === key) || Date.now() - sentAt > 4 * SECOND;
      outbox = outbox.filter((item) => item.method === "DELETE" || !isOver(item));
    }
    render();
    renewHold();
  };
}

// Every input that the server has told of, wherever it is now.
const stored = () => [...state.waiting, ...state.claimed, ...state.dropped, ...delivered];

// ---- Sending

function send() {
  if (!box.value.trim()) return setText($("#error"), BLANK);
  outbox.push({ method: "PUT", key: crypto.randomUUID(), text: box.value });
  box.value = "";
  isFollowing = true;
  flush();
  render();
  $("#queue").scrollTop = $("#queue").scrollHeight;
}

const firstUnsent = () => outbox.find(({ sentAt }) => !sentAt);

// Sends the outbox in order. A send whose fate is unknown is repeated, and its key makes that safe.
async function flush() {
  if (isFlushing) return;
  isFlushing = true;
  for (let first; (first = firstUnsent());) {
    const { method, key, text } = first;
    const { ok, status, error } = await request(method, `sends/${key}`, { text });
    if (!outbox.includes(first) || first.method !== method) continue;
    if (!status || status >= 500) {
      first.error = error;
      render();
      await new Promise((resolve) => setTimeout(resolve, SECOND));
      continue;
    }
    if (ok && method === "PUT") first.sentAt = Date.now();
    else outbox.splice(outbox.indexOf(first), 1);
    if (status === TOO_LATE) setText($("#error"), error);
    else if (!ok || method === "DELETE") handBack(text, error);
    render();
  }
  isFlushing = false;
}

// Puts a text that was not sent into the box, after the ones before it and ahead of whatever has been typed since.
function handBack(text, why) {
  const earlier = handedBack && `${box.value}\n`.startsWith(`${handedBack}\n`) ? `${handedBack}\n` : "";
  const typed = box.value.slice(earlier.length);
  handedBack = earlier + text;
  box.value = typed ? `${handedBack}\n${typed}` : handedBack;
  setText($("#error"), why);
}

// ---- Editing

// The queue holds a message while it is edited. If the renewals stop, the hold runs out.
async function openEditor({ uuid, text }) {
  if (!await act("PATCH", `waiting/${uuid}`, { hold: true }) || editing) return;
  editing = { uuid, original: text, text, heldAt: Date.now(), typedAt: Date.now() };
  render();
}

// The server's heartbeat drives this, because browsers slow down the timers of a hidden tab.
function renewHold() {
  if (!editing || editing.isClosing) return;
  if (Date.now() - editing.heldAt < 4 * SECOND || Date.now() - editing.typedAt > 300 * SECOND) return;
  editing.heldAt = Date.now();
  editing.renewal = request("PATCH", `waiting/${editing.uuid}`, { hold: true });
}

// Ends the hold, and saves the text if there is one. If that fails, the editor stays open.
async function closeEditor(row, text) {
  if (editing.isClosing) return;
  editing.isClosing = true;
  render();
  await editing.renewal;
  const ok = await act("PATCH", `waiting/${editing.uuid}`, { text, hold: false });
  editing.isClosing = false;
  if (ok || text === undefined) editing = null;
  const hadFocus = row.contains(document.activeElement);
  render();
  if (hadFocus && !editing) (row.isConnected ? $(".edit", row) : box).focus();
}

// Closes the editor if its message has changed or left. What was typed there goes to the box, unless the
// server has it, as after a Save whose reply was lost.
function dropStaleEditor() {
  const { uuid, original, text } = editing;
  if (state.waiting.some((input) => input.uuid === uuid && input.text === original)) return;
  editing = null;
  request("PATCH", `waiting/${uuid}`, { hold: false });
  if (document.activeElement.closest(".editing")) box.focus();
  if (text === original) return;
  if (stored().some((input) => input.uuid === uuid && input.text === text)) setText($("#error"), "");
  else handBack(text, "The message changed or left the queue. Your edit is in the box.");
}

// ---- Showing

// A screen reader reads a live region again whenever it is written, even with the same text.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function append(message) {
  const textContent = message.attachments ? `${message.text}\n(with attachments)` : message.text;
  $("#transcript").append(Object.assign(document.createElement("p"), { className: message.role, textContent }));
  delivered.push(...JSON.parse(message.inputs));
  last = message;
}

function render() {
  const hasHeard = "turn" in state;
  if (hasHeard && editing && !editing.isClosing) dropStaleEditor();
  const isSaved = last.role === "assistant" && last.turn === answer.turn;
  setText($("#answer"), state.turn && state.turn === answer.turn && !isSaved ? answer.text : "");
  if (hasHeard) setText($("#status"), status());
  $("#stop").ariaDisabled = !state.turn;
  const dropped = state.dropped.filter(({ uuid }) => !localStorage.getItem(`dismissed/${uuid}`));
  renderList($("#dropped"), dropped, ({ uuid }) => `dropped-${uuid}`, renderDropped);
  renderList($("#waiting"), state.waiting, ({ uuid }) => uuid, renderWaiting);
  renderList($("#unsent"), outbox, ({ key }) => key, renderUnsent);
}

function status() {
  const { waiting: { length }, reason, until } = state;
  if (!length && !state.turn && last.role === "user") return "The last message was not answered.";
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

function renderWaiting(row, { uuid, text, held }, at) {
  const [before, after] = [state.waiting[at - 1]?.uuid, state.waiting[at + 1]?.uuid];
  const button = (name, isEnabled, onclick) => Object.assign($(name, row), { ariaDisabled: !isEnabled, onclick });
  button(".up", before, () => act("PATCH", `waiting/${uuid}`, { move_to: { before } }));
  button(".down", after, () => act("PATCH", `waiting/${uuid}`, { move_to: { after } }));
  button(".edit", !held && !editing, () => openEditor({ uuid, text }));
  button(".cancel", true, () => act("DELETE", `waiting/${uuid}`));
  button(".save", true, () => closeEditor(row, editing.text));
  button(".discard", true, () => closeEditor(row));

  const [area, isEditing] = [$("textarea", row), editing?.uuid === uuid];
  area.readOnly = isEditing && editing.isClosing;
  area.oninput = () => Object.assign(editing, { text: area.value, typedAt: Date.now() });
  area.onkeydown = (event) => {
    if (event.key === "Escape" && !isForIme(event)) closeEditor(row);
    onEnter(event, $(".save", row));
  };
  if (isEditing && !row.classList.contains("editing")) {
    area.value = editing.text;
    queueMicrotask(() => area.focus());
  }
  row.classList.toggle("editing", isEditing);
}

function renderUnsent(row, item) {
  const progress = item.sentAt ? "Sent." : item.error ? `Not sent yet. ${item.error}` : "Sending…";
  setText($("small", row), item.method === "DELETE" ? "Taking back…" : progress);
  $("button", row).ariaDisabled = item.method === "DELETE";
  $("button", row).onclick = () => {
    // It may have arrived all the same, so it is handed back only once its key is cancelled.
    Object.assign(item, { method: "DELETE", sentAt: undefined });
    flush();
    render();
  };
}

// The queue keeps what it gave up, so Dismiss only hides it in this browser.
function renderDropped(row, { uuid, reason }) {
  setText($("small", row), `Not answered: ${reason}.`);
  $(".again", row).onclick = () => act("POST", `dropped/${uuid}/requeue`);
  $(".dismiss", row).onclick = () => {
    localStorage.setItem(`dismissed/${uuid}`, "yes");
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

// Safari ends a composition before the key that ends it goes down, and marks that key only by its code.
const isForIme = (event) => event.isComposing || event.keyCode === 229;

// Enter starts a new line with Shift or on a touch screen, and is left alone while it confirms an IME's text.
function onEnter(event, button) {
  if (event.key !== "Enter" || event.shiftKey || isForIme(event) || matchMedia("(pointer: coarse)").matches) return;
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

// A reload leaves the hold in place, and the next page renews it.
function remember() {
  const edit = editing && { uuid: editing.uuid, original: editing.original, text: editing.text };
  sessionStorage.setItem(chat, JSON.stringify({ outbox, draft: box.value, edit }));
}
document.onvisibilitychange = remember;
addEventListener("pagehide", remember);
addEventListener("beforeunload", (event) => {
  if (firstUnsent() || editing) event.preventDefault();
});

$("h1").textContent = `Chat: ${chat}`;
document.title = `${chat} – midturn chat`;
box.value = draft + box.value;
connect();
flush();
