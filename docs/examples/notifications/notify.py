"""Publish a notification from plain synchronous code, with only the standard library.

export HUB_TOKEN=$(trio-sse token --publish 'user/*')
python notify.py http://127.0.0.1:8000 user/ada "Your export is ready"
"""

import os
import sys
import urllib.error
import urllib.parse
import urllib.request


def notify(hub, topic, text):
    """Return the event's id."""
    query = urllib.parse.urlencode({"topic": topic, "event": "notification"})
    request = urllib.request.Request(
        f"{hub.rstrip('/')}/events?{query}",
        data=text.encode(),
        headers={"Authorization": f"Bearer {os.environ['HUB_TOKEN']}"},
    )
    with urllib.request.urlopen(request, timeout=15) as response:
        return response.read().decode().strip()


if __name__ == "__main__":
    if len(sys.argv) < 4 or "HUB_TOKEN" not in os.environ:
        sys.exit(__doc__)
    hub, topic, *texts = sys.argv[1:]
    try:
        for text in texts:
            print(notify(hub, topic, text))
    except urllib.error.HTTPError as refusal:
        with refusal:
            sys.exit(f"{refusal.code}: {refusal.read().decode().strip()}")
    except OSError as error:
        sys.exit(f"the hub did not answer: {error}")
