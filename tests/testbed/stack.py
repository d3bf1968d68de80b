"""What a deployed stack leaves in an account."""

import json

from cloudrl_infra import policies
from cloudrl_infra.names import Names
from tests.testbed.environment import ACCOUNT, REGION
from tests.testbed.image import WORKER_IMAGE

NAMES = Names("dev", ACCOUNT, REGION)
RESOURCES = {
    "cpu": {"VCPU": "1", "MEMORY": "2048"},
    "gpu": {"VCPU": "1", "MEMORY": "2048", "GPU": "1"},
}


class Stack:
    name = NAMES.stack
    bucket = NAMES.bucket
    log_group = NAMES.log_group

    def __init__(self, aws):
        self._ssm, self._iam, self._batch, s3, logs = (
            aws.client(service, recorded=False) for service in ("ssm", "iam", "batch", "s3", "logs")
        )
        s3.create_bucket(Bucket=self.bucket)
        logs.create_log_group(logGroupName=self.log_group)
        self.job_role = self._role("job", "ecs-tasks")
        self.execution_role = self._role("execution", "ecs-tasks")
        self._service_role = self._role("service", "batch")
        self.config = {
            "version": 1,
            "bucket": self.bucket,
            "prefix": NAMES.prefix,
            "repository": f"{ACCOUNT}.dkr.ecr.{REGION}.amazonaws.com/cloudrl-{self.name}",
            "queues": {
                name: {"job_queue": self._queue(name), "job_definition": self._definition(name)}
                for name in RESOURCES
            },
        }
        self.publish(self.name)
        self.researcher_policies = [policies.researcher(NAMES, RESOURCES, [])]
        self.job_policies = [policies.job(NAMES, [])]

    def also_allow(self, action, resource):
        """Gives the researcher a right to something that is not this stack's."""
        statement = {"Effect": "Allow", "Action": [action], "Resource": [resource]}
        self.researcher_policies.append({"Statement": [statement]})

    def publish(self, name):
        """Publishes `config`, as it is now, for the stack `name`."""
        self._ssm.put_parameter(
            Name=f"/cloudrl/{name}/config",
            Value=json.dumps(self.config),
            Type="String",
            Overwrite=True,
        )

    def _role(self, name, service):
        trust = {
            "Effect": "Allow",
            "Action": "sts:AssumeRole",
            "Principal": {"Service": f"{service}.amazonaws.com"},
        }
        return self._iam.create_role(
            RoleName=NAMES.in_account(name),
            AssumeRolePolicyDocument=json.dumps({"Version": "2012-10-17", "Statement": [trust]}),
        )["Role"]["Arn"]

    def _queue(self, name):
        hosts = self._batch.create_compute_environment(
            computeEnvironmentName=f"cloudrl-{self.name}-{name}-hosts",
            type="UNMANAGED",  # a managed one needs a network, which moto is slow to make
            state="ENABLED",
            serviceRole=self._service_role,
        )["computeEnvironmentArn"]
        return self._batch.create_job_queue(
            jobQueueName=f"cloudrl-{self.name}-{name}",
            state="ENABLED",
            priority=1,
            computeEnvironmentOrder=[{"order": 1, "computeEnvironment": hosts}],
        )["jobQueueArn"]

    def _definition(self, name):
        return self._batch.register_job_definition(
            jobDefinitionName=f"cloudrl-{self.name}-{name}",
            type="container",
            containerProperties={
                "image": WORKER_IMAGE,
                "jobRoleArn": self.job_role,
                "executionRoleArn": self.execution_role,
                "resourceRequirements": [
                    {"type": kind, "value": value} for kind, value in RESOURCES[name].items()
                ],
                "logConfiguration": {
                    "logDriver": "awslogs",
                    "options": {"awslogs-group": self.log_group},
                },
            },
        )["jobDefinitionName"]
