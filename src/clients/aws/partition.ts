import { partition } from '@aws-sdk/core/client';
import type { Place } from '../../domain/iam/policy.js';

/** This reads the SDK's own table and calls nothing. A region that the table does not know is taken for a commercial one. */
export function partitionOf(region: string): Pick<Place, 'partition' | 'dnsSuffix'> {
  const { name, dnsSuffix } = partition(region);
  return { partition: name, dnsSuffix };
}
