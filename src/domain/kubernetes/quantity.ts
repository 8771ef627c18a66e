export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

export type Quantities = Readonly<Record<string, string | number>>;

const FACTORS: Record<string, number> = {
  n: 1e-9,
  u: 1e-6,
  m: 1e-3,
  k: 1e3,
  M: 1e6,
  G: 1e9,
  T: 1e12,
  P: 1e15,
  E: 1e18,
  Ki: 2 ** 10,
  Mi: MIB,
  Gi: GIB,
  Ti: 2 ** 40,
  Pi: 2 ** 50,
  Ei: 2 ** 60,
};

/** Converts a quantity that a schema has accepted to cores, bytes or units. */
// https://kubernetes.io/docs/reference/kubernetes-api/common-definitions/quantity/
export function amountOf(quantity: string | number): number {
  const [, digits, suffix = ''] = /^(.*?)([KMGTPE]i|[numkMGTPE])?$/.exec(String(quantity)) ?? [];
  return Number(digits) * (FACTORS[suffix] ?? 1);
}

function formatAmount(resource: string, amount: number): string {
  if (resource === 'cpu') return Number.isInteger(amount) ? String(amount) : `${Math.round(amount * 1000)}m`;
  if (resource !== 'memory' && resource !== 'ephemeral-storage') return String(amount);
  return amount % GIB === 0 ? `${amount / GIB}Gi` : `${Math.floor(amount / MIB)}Mi`;
}

export function formatAmounts(amounts: Readonly<Record<string, number>>): Record<string, string> {
  return Object.fromEntries(
    Object.entries(amounts).map(([name, amount]) => [name, formatAmount(name, amount)]),
  );
}
