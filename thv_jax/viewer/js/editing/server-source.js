// The image source in `thv review`: a preview at once, and the full-resolution frame after a delay.
import { decodeImages } from "core/embedded-source.js";

const PREVIEW_BATCH_SIZE = 12; // small enough not to delay an edit
const FULL_IMAGE_CACHE_SIZE = 12;

export class ServerSource {
  #previews = [];
  /** An LRU cache from frame index to {promise, image}. */
  #fullImageCache = new Map();
  #isPrefetching = false;

  /** `reportError` is called with the reason when full-resolution images are unavailable, and with "" when they load. */
  constructor(count, reportError) {
    Object.assign(this, { count, reportError });
  }

  async loadImages(index, frame) {
    if (this.#previews[index]?.tint_version !== frame.tint_version) await this.#fetchPreviews(index, 1);
    if (!this.#isPrefetching) this.#prefetchPreviews().catch(() => (this.#isPrefetching = false));
    return decodeImages(this.#previews[index], this.#fullImageCache.get(index)?.image);
  }

  /** For printing: without burned-in text, because printouts get shared. */
  async loadRedactedPictures(index) {
    return decodeImages(await (await fetch(`redacted/${index}`)).json());
  }

  async #fetchPreviews(first, count) {
    const batch = await (await fetch(`previews/${first}/${count}`)).json();
    batch.forEach((preview, offset) => (this.#previews[first + offset] = preview));
  }

  /** Fetches all previews, so that scrubbing needs no request. */
  async #prefetchPreviews() {
    this.#isPrefetching = true;
    for (let first = 0; first < this.count; first += PREVIEW_BATCH_SIZE) {
      await new Promise((resolve) => setTimeout(resolve, first ? 10 : 300));
      await this.#fetchPreviews(first, PREVIEW_BATCH_SIZE);
    }
  }

  async loadFullImage(index) {
    try {
      const image = await this.#fetchFullImage(index);
      this.reportError("");
      // Prefetch the neighbours, so that stepping shows them at full resolution immediately.
      for (const neighbour of [index + 1, index - 1]) if (neighbour >= 0 && neighbour < this.count) this.#fetchFullImage(neighbour).catch(() => null);
      return image;
    } catch (error) {
      if (error.cause) this.reportError(error.cause);
      return null;
    }
  }

  #fetchFullImage(index) {
    const entry = this.#fullImageCache.get(index) ?? {};
    this.#fullImageCache.delete(index);
    this.#fullImageCache.set(index, entry);
    if (this.#fullImageCache.size > FULL_IMAGE_CACHE_SIZE) this.#fullImageCache.delete(this.#fullImageCache.keys().next().value);
    entry.promise ??= fetch(`images/${index}`).then(async (response) => {
      if (!response.ok) throw new Error(`Frame index ${index} has no image`, { cause: (await response.json()).error });
      return (entry.image = await createImageBitmap(await response.blob()));
    });
    entry.promise.catch(() => this.#fullImageCache.delete(index)); // so that the request is retried
    return entry.promise;
  }
}
