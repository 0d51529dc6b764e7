"""Machines on a switch, made of network namespaces. None has a route to anywhere else."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.commands import Commands, require

_IS_ROOT = os.geteuid() == 0
# One process answers every look, as a new one each time would keep a core busy.
_STATUS_SERVER = """
import json, sys
from tests.commands import Commands
for run in sys.stdin:
    print(json.dumps(Commands(None).status(run.strip())), flush=True)
"""


class Namespace:
    def __init__(self, prefix):
        self._holder = subprocess.Popen(
            [*prefix, "sh", "-c", "echo made; read -r nothing"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self._holder.pid
        assert self._holder.stdout.readline()
        user = [] if _IS_ROOT else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self.pid}", "--net", *user]

    def ip(self, *lines):
        batch = "\n".join(lines)
        subprocess.run([*self.enter, "ip", "-batch", "-"], input=batch, text=True, check=True)

    def close(self):
        self._holder.communicate()


class Machine(Commands):
    def __init__(self, runtime, switch, number):
        self.namespace = Namespace([*switch.enter, "unshare", "--net"])
        super().__init__(runtime, self.namespace.enter)
        self.ip, self._switch, self._port = f"10.0.0.{number}", switch, f"port{number}"
        switch.ip(
            f"link add {self._port} type veth peer name eth0 netns {self.namespace.pid}",
            f"link set {self._port} master switch up",
        )
        self.namespace.ip(
            "link set lo up", f"address add {self.ip}/24 dev eth0", "link set eth0 up"
        )
        self._status_server = subprocess.Popen(
            [*self.namespace.enter, sys.executable, "-c", _STATUS_SERVER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        )

    def status(self, run):
        print(run, file=self._status_server.stdin, flush=True)
        return json.loads(self._status_server.stdout.readline())

    def plug(self, is_in):
        self._switch.ip(f"link set {self._port} {'master switch' if is_in else 'nomaster'}")

    def unroutable_packets(self):
        """The kernel counts each try to reach a host that is not on the switch."""
        names, values = Path(f"/proc/{self.namespace.pid}/net/snmp").read_text().splitlines()[:2]
        return int(values.split()[names.split().index("OutNoRoutes")])

    def end_all(self):
        super().end_all()
        self._status_server.communicate()
        self.namespace.close()


def isolate(kind):
    """The start of a command line that runs the rest in a new namespace."""
    prefix = ["unshare", f"--{kind}", *([] if _IS_ROOT else ["--map-root-user"])]
    has_tools = all(map(shutil.which, ["unshare", "nsenter", "ip"]))
    may_isolate = has_tools and subprocess.call([*prefix, "true"]) == 0
    require(may_isolate, f"iproute2 and the right to make a {kind} namespace")
    return prefix


def make_switch():
    switch = Namespace(isolate("net"))
    switch.ip("link add switch type bridge", "link set switch up")
    return switch
