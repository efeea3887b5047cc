"""A Prefect automation that reports failed runs to a webhook."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from prefect import get_client
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from prefect.settings import get_current_settings

from gdfm.data_contracts.support.errors import GdfmError

_NAME = "gdfm-alert"
# The server fills these in. The event keeps its cause even if the run is retried meanwhile.
_MESSAGE = (
    "{{ flow.name }} run {{ event.resource['prefect.resource.name'] }} "
    "{{ event.resource['prefect.state-name'] | lower }}: "
    "{{ event.resource['prefect.state-message'] }}\n{{ flow_run | ui_url }}"
)


def alert_on_failure(url: str, flows: Sequence[str] = ("refresh",)) -> None:
    """Have the Prefect server post `{"text": ...}` to the URL when a run fails or crashes.

    The server sends it, since a killed run can send nothing. A later call replaces the alert.
    """
    if urlsplit(url).scheme not in ("http", "https"):
        raise GdfmError("The alert needs a webhook's URL, which starts with https:// or http://.")
    if not get_current_settings().api.url:
        raise GdfmError("Set PREFECT_API_URL to the server that is to send the alert.")
    # A webhook's URL is its key, so it goes among the secrets, which the dashboard hides.
    webhook = CustomWebhookNotificationBlock.model_validate(
        {
            "name": _NAME,
            "url": "{{url}}",
            "json_data": {"text": "{{body}}"},
            "secrets": {"url": url},
        }
    )
    names = [flows] if isinstance(flows, str) else list(flows)
    trigger = EventTrigger.model_validate(
        {
            "expect": [f"prefect.flow-run.{state}" for state in ("Failed", "Crashed", "TimedOut")],
            "match_related": {"prefect.resource.role": "flow", "prefect.resource.name": names},
            "for_each": ["prefect.resource.id"],
        }
    )
    send = SendNotification.model_validate(
        {"block_document_id": webhook.save(_NAME, overwrite=True), "body": _MESSAGE}
    )
    automation = AutomationCore(name=_NAME, trigger=trigger, actions=[send])
    with get_client(sync_client=True) as client:
        earlier = client.read_automations_by_name(_NAME)
        client.create_automation(automation)
        for replaced in earlier:
            client.delete_automation(replaced.id)
