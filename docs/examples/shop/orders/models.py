from django.db import models


class Order(models.Model):
    email = models.EmailField()
    cents = models.PositiveIntegerField()
    paid = models.BooleanField(default=False)
    placed_at = models.DateTimeField(auto_now_add=True)


class Invoice(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    cents = models.PositiveIntegerField()
