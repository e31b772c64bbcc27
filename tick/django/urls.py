"""The backoffice, for `path("tick/", include("tick.django.urls"))`."""

from django.urls import path

from tick.django.views import backoffice

app_name = "tick"
urlpatterns = [path("", backoffice, name="index"), path("<path:rest>", backoffice, name="page")]
