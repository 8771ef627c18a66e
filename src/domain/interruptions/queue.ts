/** Only a URL names the account. */
export function parseQueue(nameOrUrl: string): { name: string; account?: string } {
  const [name = '', account] = nameOrUrl.split('/').reverse();
  return { name, account };
}
