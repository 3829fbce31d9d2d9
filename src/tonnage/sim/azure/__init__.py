"""One model of Azure. `emulator` serves it over HTTP; importing the model alone loads no HTTP and no SDK."""

from tonnage.sim.azure.errors import AzureError, StockOut
from tonnage.sim.azure.groups import Group
from tonnage.sim.azure.model import Azure
from tonnage.sim.azure.resources import AksMachine, Instance, Nic, Order, State
from tonnage.sim.azure.timers import Timing

__all__ = [
    "AksMachine",
    "Azure",
    "AzureError",
    "Group",
    "Instance",
    "Nic",
    "Order",
    "State",
    "StockOut",
    "Timing",
]
