import type { InstanceReader } from '../clients/aws/instance-reader.js';
import type { InstanceTerminator } from '../clients/aws/instance-terminator.js';
import type { KubeApi } from '../clients/kubernetes/api.js';
import type { EventRecorder } from '../clients/kubernetes/events.js';
import type { Log } from '../clients/log.js';
import type { ClusterView } from '../inspect/cluster-view.js';

/** The connections of one process. Sharing them is what lets workflows share watches and batches. */
export interface Services {
  api: KubeApi;
  view: ClusterView;
  events: EventRecorder;
  instances: InstanceReader;
  terminator: InstanceTerminator;
  log: Log;
}
