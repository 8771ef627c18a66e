import PostalMime from 'postal-mime';

/** Every part, in order, as a mail parser reads it. */
export async function mimeParts(text) {
  const { attachments } = await PostalMime.parse(text, { attachmentEncoding: 'utf8' });
  return attachments.map(({ mimeType, content }) => ({ type: mimeType, text: content }));
}
