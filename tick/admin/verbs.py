from tick.admin.commands import Admin

__all__ = ["Admin"]
