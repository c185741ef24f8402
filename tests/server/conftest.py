import pytest

from advdemo.attacks.gradient_sign import run_bim
from advdemo.imaging.io import to_png
from advdemo.runner.config import AttackConfig
from advdemo.server.gradient_backend import GradientBackend
from tests.support.service import SHORT_JOB, create_service


class ServiceDriver:
    """Calls a service on behalf of named clients. A `job` is a (client, job_id) pair."""

    def __init__(self, directory, png, **limits):
        self.directory, self.png, self.client_ids = directory, png, set()
        self.service = create_service(directory, **limits)
        self.jobs, self.results = self.service.jobs, self.service.results

    def get_client(self, client_id):
        self.client_ids.add(client_id)
        return self.service.cache.get_client(client_id)

    def upload(self, client_id, content):
        with self.service.samples.receive_upload(self.get_client(client_id)) as upload:
            upload.write(content)
        return upload.id

    def load_sample(self, client_id, content=None):
        client = self.get_client(client_id)
        upload_id = self.upload(client_id, content or self.png)
        config = AttackConfig.parse(SHORT_JOB)
        return self.service.samples.load_sample(client, upload_id, None, config)[0]

    def submit(self, client_id, options, sample=None):
        client, sample = self.get_client(client_id), sample or self.load_sample(client_id)
        return client, self.jobs.submit(client, sample, AttackConfig.parse(options))

    def wait_for_job(self, job):
        while not (status := self.jobs.poll(*job, timeout_seconds=1)).is_finished:
            pass
        return status

    def run(self, client_id, options):
        return self.wait_for_job(self.submit(client_id, options))

    def get_position(self, job):
        return self.jobs.poll(*job).queue_position

    def set_step_hook(self, hook):
        """Call `hook(config, step)` for each BIM step, before the runner receives it."""

        class HookedBackend(GradientBackend):
            def create_attack(self, config):
                def attack(problem):
                    for step in run_bim(problem):
                        if step:
                            hook(config, step)
                        yield step

                return attack

        self.jobs.gradients = HookedBackend()


@pytest.fixture
def create_driver(tmp_path_factory, street):
    drivers = []

    def create(**limits):
        drivers.append(ServiceDriver(tmp_path_factory.mktemp("cache"), to_png(street), **limits))
        return drivers[-1]

    yield create
    for driver in drivers:
        for client_id in driver.client_ids:
            driver.service.delete_client_data(client_id)


@pytest.fixture
def driver(create_driver):
    return create_driver()
