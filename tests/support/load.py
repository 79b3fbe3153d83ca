"""`Load` runs the workload and the checks of `floodmark verify` while a test injects faults."""

from concurrent.futures import ThreadPoolExecutor

from floodmark.tools.verify import verify
from tests.support.programs import wait_until


class Load:
    def __init__(self, cluster, topic, rate=3000):
        self.report = None
        self._workload = None
        self._wanted = True
        self._thread = ThreadPoolExecutor(1)
        self._run = self._thread.submit(
            verify, cluster.target, topic, keep_writing=self._keep_writing, consumers=2, rate=rate
        )

    def __enter__(self):
        wait_until(lambda: self._workload or self._run.done(), "the load to start")
        self.wait_for_progress()
        return self

    def __exit__(self, failure, *_):
        self._wanted = False
        self._thread.shutdown()
        if failure is None:
            self.report = self._run.result()

    def _keep_writing(self, workload):
        self._workload = workload
        return self._wanted

    def wait_for_progress(self, records=200):
        """Wait until each partition has acknowledged writes that were sent after this call."""
        goals = {history: history.sent + records for history in self._workload.histories.values()}
        wait_until(
            lambda: all(history.newest_acknowledged >= goal for history, goal in goals.items()),
            "writes to be acknowledged",
            60,
        )
