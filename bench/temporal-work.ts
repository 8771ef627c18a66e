// What Temporal was asked to do, read from its own metrics.
import { sumOfSeries } from '../test/support/prometheus.js';

const FRONTEND = /service_name="frontend"/;
const SERIES = {
  Heartbeats: ['service_requests', FRONTEND, /"RecordActivityTaskHeartbeat"/],
  'Requests to start a run': ['service_requests', FRONTEND, /"(SignalWith)?StartWorkflowExecution"/],
  "Writes of a run's state": ['persistence_requests', /"(Create|Update)WorkflowExecution"/],
};

/** The function it returns gives how many of each there have been since. */
export async function meterTemporal({ temporalMetrics }) {
  const scrape = async () => (await (await fetch(temporalMetrics)).text()).split('\n');
  const before = await scrape();
  return async () => {
    const after = await scrape();
    return Object.entries(SERIES).map(([name, series]) => [
      name,
      sumOfSeries(after, ...series) - sumOfSeries(before, ...series),
    ]);
  };
}
