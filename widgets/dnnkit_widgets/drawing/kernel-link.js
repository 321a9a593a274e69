// All messages from one page's view to Python. `View.on_message` in view.py receives them.

const ANSWER_TIMEOUT = 2000; // milliseconds

// Each message makes the kernel busy for a moment, and JupyterLab then redraws its toolbars.
const FRAMES_PER_CONFIRMATION = 5;

export class KernelLink {
  #page = Math.random().toString(36).slice(2);
  #commands = 0;
  #confirmed = 0;
  #unanswered = new Map(); // by the command's number
  #listeners = new AbortController();

  /** `onOverdue(true)` is called when an answer is late, and `onOverdue(false)` when none is. */
  constructor(model, onOverdue) {
    Object.assign(this, { model, onOverdue });
    const { signal } = this.#listeners;
    const visibility = () => this.#post({ kind: "visibility", hidden: document.hidden });
    document.addEventListener("visibilitychange", visibility, { signal });
    window.addEventListener("pagehide", () => this.close(), { signal });
    this.#post({ kind: "opened", hidden: document.hidden });
  }

  /** Send a command. The promise resolves when it is answered or overdue. */
  send(command, options) {
    const number = ++this.#commands;
    return new Promise((resolve) => {
      const entry = { resolve, overdue: false };
      entry.timer = setTimeout(() => {
        entry.overdue = true;
        this.onOverdue(true);
        resolve();
      }, ANSWER_TIMEOUT);
      this.#unanswered.set(number, entry);
      this.#post({ kind: "command", number, command, options });
    });
  }

  /** Call this after a frame has been drawn. */
  confirm({ number, answered }) {
    for (const [command, { resolve, timer }] of this.#unanswered) {
      if (command > (answered[this.#page] ?? 0)) break;
      this.#unanswered.delete(command);
      clearTimeout(timer);
      resolve();
    }
    this.onOverdue([...this.#unanswered.values()].some(({ overdue }) => overdue));
    if (number < this.#confirmed + FRAMES_PER_CONFIRMATION) return;
    this.#confirmed = number;
    this.#post({ kind: "drawn", number });
  }

  close() {
    this.#listeners.abort();
    this.#post({ kind: "closed" });
  }

  #post(message) {
    try {
      this.model.send({ ...message, page: this.#page });
    } catch {
      // The kernel has gone. A command then gets no answer, and the view says so.
    }
  }
}
