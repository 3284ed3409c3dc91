"""A chat that survives a reload. Run `python django_chat.py`, and open http://127.0.0.1:8000."""

import json
import os
import secrets
from pathlib import Path

from chat_model import ask
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, HttpResponseBadRequest, JsonResponse
from django.urls import path
from django.views.decorators.csrf import ensure_csrf_cookie
from django.views.decorators.http import require_GET, require_POST

from resumable.server import Relay
from resumable.server.django import respond

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
    ],
    ROOT_URLCONF=__name__,
    SECRET_KEY=os.environ.get("SECRET_KEY") or secrets.token_hex(),
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
)
relay = Relay(os.environ.get("STORE_URL", "sqlite:///streams.db"))


def visitor(request):
    """Stands in for `request.user.pk`."""
    return request.session.setdefault("visitor", secrets.token_hex(16))


@ensure_csrf_cookie
def page(request):
    visitor(request)
    return HttpResponse(Path(__file__).with_name("chat.html").read_bytes())


@require_POST
def start(request):
    try:
        prompt = json.loads(request.body)["prompt"]
    except (ValueError, KeyError, TypeError):
        prompt = None
    if not isinstance(prompt, str):
        return HttpResponseBadRequest('Send {"prompt": "..."}.')
    return respond(relay, request, lambda: ask(prompt), owner=visitor(request))


@require_GET
def read(request, reply_id):
    return respond(relay, request, None, owner=visitor(request), stream_id=reply_id)


@require_POST
def stop(request, reply_id):
    return JsonResponse({"stopped": relay.cancel(reply_id, owner=visitor(request))})


urlpatterns = [
    path("", page),
    path("replies", start),
    path("replies/<reply_id>", read),
    path("replies/<reply_id>/stop", stop),
]
app = get_wsgi_application()

if __name__ == "__main__":
    call_command("runserver", use_reloader=False)
