from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.views.decorators.http import require_POST

from orders import tasks
from orders.models import Order

OrderForm = modelform_factory(Order, fields=["email", "cents"])


@require_POST
def place_order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    with transaction.atomic():  # The tasks exist only if the order does.
        order = form.save()
        tasks.write_invoice.enqueue(order.id)
        tasks.send_receipt.enqueue(order.id)
    return JsonResponse({"order": order.id}, status=201)
