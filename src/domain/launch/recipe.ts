// The contract between `manageLaunchTemplate`, its callers and its activities. Histories hold it, so it has no user data.
import * as z from 'zod';
import type { Finding } from '../lifecycle/blocker.js';

export const recipeSchema = z.object({
  nodeClass: z.object({ name: z.string(), uid: z.string() }),
  imageId: z.string(),
  profile: z.string(),
  groupIds: z.array(z.string()),
  capacityType: z.enum(['spot', 'on-demand']),
  tenancy: z.enum(['default', 'dedicated']),
  maxPods: z.number(),
  labels: z.record(z.string(), z.string()),
  taints: z.array(z.object({ key: z.string(), value: z.string().optional(), effect: z.string() })),
});

/** With its class's spec and the cluster's details, all that a launch template is made from. */
export type Recipe = z.output<typeof recipeSchema>;

/** Why a launch cannot go ahead. `reason` is for the claim's `Launched` condition. */
export interface Refusal {
  reason: string;
  message: string;
  clearsByItself: boolean;
}

export interface TemplateTarget {
  cluster: string;
  name: string;
}

export interface TemplateUse {
  recipe: Recipe;
  idleMs: number;
  /** The id of a template that EC2 has just failed to find. */
  missingId?: string;
}

export type Provision =
  | { outcome: 'ready'; id: string }
  /** The class has changed or is going, so the recipe no longer gives this template. */
  | { outcome: 'outdated' }
  | ({ outcome: 'refused' } & Refusal);

export type TemplateDeletion =
  | { outcome: 'gone' | 'left-alone' }
  /** The name is held by an id that we did not ask to delete. */
  | { outcome: 'found'; id: string }
  | { outcome: 'blocked'; finding: Finding };
