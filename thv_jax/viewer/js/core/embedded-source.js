// The image source of the offline report, whose images are embedded in the page.

function decodeDataUri(dataUri) {
  const text = atob(dataUri.slice(dataUri.indexOf(",") + 1)), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return createImageBitmap(new Blob([bytes]));
}

/** Decodes the result of `CaseState.encode_images`. A `fullImage` replaces the preview. */
export async function decodeImages({ image: uri, tint }, fullImage) {
  const [image, tintImage] = await Promise.all([fullImage ?? decodeDataUri(uri), tint && decodeDataUri(tint.image)]);
  return { image, tint: tint && { box: tint.box, image: tintImage } };
}

export class EmbeddedSource {
  #elements = document.querySelectorAll("script.images");

  async loadImages(index) {
    return decodeImages(JSON.parse(this.#elements[index].textContent));
  }

  /** For printing. All images in the report are redacted. */
  loadRedactedPictures(index) {
    return this.loadImages(index);
  }

  /** The offline report has no images at a higher resolution. */
  async loadFullImage() {
    return null;
  }
}
