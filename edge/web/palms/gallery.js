// Enrolled palms, { name, template: { values } }, in the browser's IndexedDB. The stored key `identity` is their model's ID.
import { InputError } from "../errors.js";

export class Gallery {
  constructor(modelId) {
    this.modelId = modelId;
  }

  /** Return this model's palms in enrollment order. They are not cached, since another tab may change them. */
  async getPalms() {
    const records = await runTransaction("readonly", (store) => store.getAll());
    return records.filter((palm) => palm.identity === this.modelId);
  }

  async add(palms) {
    await runTransaction("readwrite", (store) =>
      palms.forEach((palm) => store.add({ ...palm, identity: this.modelId })),
    );
    // Without persistence, the browser may evict the gallery under storage pressure.
    navigator.storage?.persist?.();
  }

  async remove(name) {
    const subjectPalms = (await this.getPalms()).filter((palm) => palm.name === name);
    await runTransaction("readwrite", (store) => subjectPalms.forEach((palm) => store.delete(palm.key)));
  }
}

/** Run `operation` on the object store in one transaction, and resolve to the result of the request that it returns. */
function runTransaction(mode, operation) {
  return new Promise((resolve, reject) => {
    const rejectStorage = () =>
      reject(new InputError("this browser will not store the gallery; allow this site's data, or make room"));
    const openRequest = indexedDB.open("tfhand");
    openRequest.onerror = rejectStorage;
    openRequest.onupgradeneeded = () =>
      openRequest.result.createObjectStore("palms", { keyPath: "key", autoIncrement: true });
    openRequest.onsuccess = () => {
      const transaction = openRequest.result.transaction("palms", mode);
      const request = operation(transaction.objectStore("palms"));
      transaction.oncomplete = () => resolve(request?.result);
      transaction.onabort = rejectStorage;
      openRequest.result.close();
    };
  });
}
