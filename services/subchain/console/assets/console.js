// Adds conveniences to the console's pages. Every page also works without this script.

const REFRESH_MILLISECONDS = 5000;

/** Shows the buttons that need this script. */
function enableButtons() {
  for (const button of document.querySelectorAll("[data-print]")) {
    button.hidden = false;
    button.addEventListener("click", () => print());
  }
  for (const button of document.querySelectorAll("[data-copy]")) {
    button.hidden = false;
    button.addEventListener("click", () => copy(button));
  }
}

/** Copies the command beside `button`. Over plain HTTP, a browser may only let it be selected. */
async function copy(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(command);
    button.textContent = "Selected";
  }
  const announcement = document.getElementById("announcement");
  announcement.textContent = button.textContent;
  setTimeout(() => {
    button.textContent = "Copy";
    announcement.textContent = "";
  }, 2000);
}

/** Opens the collapsed section that the URL's fragment names. */
function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

/** Scrolls a lineage that is larger than its frame, so that the page's entity is in the middle. */
function centreLineage() {
  const frame = document.querySelector(".lineage");
  if (!frame) return;
  const outer = frame.getBoundingClientRect();
  const node = frame.querySelector(".here rect").getBoundingClientRect();
  frame.scrollBy(
    node.x - outer.x - (outer.width - node.width) / 2,
    node.y - outer.y - (outer.height - node.height) / 2,
  );
}

/** Leaves a search form's empty fields out of the URL, so that the URL is short enough to share. */
function dropEmptyFields({ target: form, formData }) {
  for (const field of form.querySelectorAll("[name]:not([type=hidden])")) {
    if (formData.getAll(field.name).join("") === "") formData.delete(field.name);
  }
}

/** Returns whether replacing `region` would lose the reader's focus, selection or open section. */
function isInUse(region) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(region, true);
  return isSelected || region.querySelector(":focus, details[open]") !== null;
}

/** Fetches the page again, and replaces the regions that have changed. */
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30_000) });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (!fresh.isEqualNode(region) && !isInUse(region)) region.replaceWith(fresh);
  }
}

/** Refreshes the overview while it is visible, unless the reader has paused it with `button`. */
async function keepFresh(button) {
  const warning = document.getElementById("stale");
  let [isPaused, readAt] = [false, new Date()];
  button.hidden = false;
  button.addEventListener("click", () => {
    isPaused = !isPaused;
    button.textContent = isPaused ? "Resume updates" : "Pause updates";
  });
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
    if (isPaused || document.hidden) continue;
    try {
      await refresh();
      readAt = new Date();
      warning.hidden = true;
    } catch {
      const time = readAt.toISOString().slice(0, 19).replace("T", " ");
      const text = `This page cannot be updated, so it shows the chain as of ${time} UTC.`;
      // A screen reader repeats an alert whenever its text is set.
      if (warning.textContent !== text) warning.textContent = text;
      warning.hidden = false;
    }
  }
}

enableButtons();
centreLineage();
openTarget();
addEventListener("hashchange", openTarget);
for (const form of document.querySelectorAll("form[role=search]")) {
  form.addEventListener("formdata", dropEmptyFields);
}
addEventListener("keydown", (event) => {
  const box = document.querySelector("input[name=q]");
  const isTyping = event.target.matches("input, select");
  if (box && event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    box.select();
    box.focus();
  }
});
const pause = document.getElementById("pause");
if (pause) keepFresh(pause);
