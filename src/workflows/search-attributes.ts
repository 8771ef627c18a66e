import { defineSearchAttributeKey } from '@temporalio/common';

export const SEARCH_ATTRIBUTES = {
  cluster: defineSearchAttributeKey('MortiseCluster', 'KEYWORD'),
  node: defineSearchAttributeKey('MortiseNode', 'KEYWORD'),
  instance: defineSearchAttributeKey('MortiseInstance', 'KEYWORD'),
  phase: defineSearchAttributeKey('MortisePhase', 'KEYWORD'),
  blocker: defineSearchAttributeKey('MortiseBlocker', 'KEYWORD_LIST'),
};
