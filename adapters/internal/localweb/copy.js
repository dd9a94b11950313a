// Adds a button to each line to copy. The page works without it: a click selects a line.
function addCopyButtons() {
  for (const line of navigator.clipboard ? document.querySelectorAll(".line pre:last-child") : []) {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "copy", textContent: "Copy" });
    button.setAttribute("aria-describedby", line.id);
    button.setAttribute("aria-live", "polite");
    button.onclick = () => navigator.clipboard.writeText(line.textContent).then(() => button.textContent = "Copied");
    button.onblur = () => button.textContent = "Copy";
    line.after(button);
  }
}
addCopyButtons();
