from django.core.management import BaseCommand, CommandError


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("--name")

    def handle(self, name, **options):
        if not name:
            raise CommandError("whom?")
        self.stdout.write(f"Hello, {name}")
