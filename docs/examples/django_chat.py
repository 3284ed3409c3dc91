"""A chat that survives a reload. Run `python django_chat.py`, and open http://127.0.0.1:8000."""

import json
import secrets
from pathlib import Path

import chat_shared as chat
from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, HttpResponseBadRequest, JsonResponse
from django.urls import path
from django.views.decorators.csrf import ensure_csrf_cookie
from django.views.decorators.http import require_GET, require_POST

from resumable.server.django import respond

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    DATA_UPLOAD_MAX_MEMORY_SIZE=chat.MAX_BODY_BYTES,
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
    ],
    ROOT_URLCONF=__name__,
    SECRET_KEY=chat.secret_key(),
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
)
relay = chat.open_relay()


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
        messages = chat.messages_in(json.loads(request.body))
    except RequestDataTooBig:
        return HttpResponse(status=413)
    except ValueError:
        messages = None
    if not messages:
        return HttpResponseBadRequest(chat.BAD_BODY)
    return respond(relay, request, lambda: chat.ask(messages), owner=visitor(request))


@require_GET
def read(request, reply_id):
    # A new EventSource cannot set Last-Event-ID, so the page puts its position in the URL.
    request.META.setdefault("HTTP_LAST_EVENT_ID", request.GET.get("after", ""))
    return respond(relay, request, None, owner=visitor(request), stream_id=reply_id)


@require_POST
def stop(request, reply_id):
    return JsonResponse({"stopped": chat.stop_reply(relay, reply_id, visitor(request))})


urlpatterns = [
    path("", page),
    path("replies", start),
    path("replies/<int:reply_id>", read),
    path("replies/<int:reply_id>/stop", stop),
]
app = get_wsgi_application()

if __name__ == "__main__":
    call_command("runserver", use_reloader=False)
