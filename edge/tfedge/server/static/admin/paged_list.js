import { sendRequest } from "./api.js";
import { getElement, setText } from "./dom.js";

const PAGE_SIZE = 50;

/** The list `PREFIX-list`, with its elements `PREFIX-empty`, `PREFIX-error` and `PREFIX-more`. */
export class PagedList {
  #limit = PAGE_SIZE;
  #requestCount = 0;
  #renderedJson = null;

  /** `options` has `path`, `getQuery()`, `createRow(item)`, `getEmptyText()` and optionally `onLoad(response)`. */
  constructor(prefix, options) {
    this.options = options;
    [this.list, this.empty, this.error, this.more] = ["list", "empty", "error", "more"].map((name) =>
      getElement(`${prefix}-${name}`),
    );
    this.more.onclick = () => {
      this.#limit += PAGE_SIZE;
      this.loadItems();
    };
  }

  loadFirstPage() {
    this.#limit = PAGE_SIZE;
    return this.loadItems();
  }

  async loadItems() {
    const requestNumber = ++this.#requestCount;
    const query = this.options.getQuery();
    // One further item tells whether there are more.
    query.set("limit", this.#limit + 1);
    try {
      const response = await sendRequest("GET", `${this.options.path}?${query}`);
      const json = await response.text();
      // Responses to an earlier query may arrive later.
      if (requestNumber !== this.#requestCount) return;
      this.#renderItems(json);
      this.options.onLoad?.(response);
      setText(this.error, "");
    } catch (error) {
      // The page's banner already reports a server that does not respond.
      if (requestNumber === this.#requestCount) setText(this.error, error.status === 0 ? "" : error.message);
    }
  }

  #renderItems(json) {
    const items = JSON.parse(json);
    // Unchanged rows stay, so that a periodic reload neither moves the focus nor swallows a tap.
    if (this.#renderedJson !== this.#limit + json)
      this.list.replaceChildren(...items.slice(0, this.#limit).map(this.options.createRow));
    this.#renderedJson = this.#limit + json;
    setText(this.empty, this.options.getEmptyText());
    this.empty.hidden = items.length > 0;
    this.more.hidden = items.length <= this.#limit;
  }
}
