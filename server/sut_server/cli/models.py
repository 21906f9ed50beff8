from sut_server.cli import options as o


def models() -> None:
    """List the bundled and recommended models, and which of them are downloaded."""
    from rich.table import Table

    from sut_runtime.checkpoints import recommended
    from sut_runtime.checkpoints.hub import downloaded_models, is_downloaded

    opus = [
        recommended.opus_choice(*model.removeprefix(recommended.OPUS_PREFIX).rsplit("-", 1))
        for model in downloaded_models(f"{recommended.OPUS_PREFIX}*-")
    ]
    table = Table("Model", "Languages", "Size", "Licence", "Downloaded", box=None, pad_edge=False)

    def add(choice: recommended.Choice, downloaded: str) -> None:
        size = (
            f"{choice.size_mb} MB" if choice.size_mb < 1000 else f"{choice.size_mb / 1000:.1f} GB"
        )
        table.add_row(choice.model, choice.languages, size, choice.licence, downloaded)

    needs = {recommended.CASCADE_CHOICE: recommended.CASCADE_DOWNLOADS}
    for choice in (recommended.CASCADE_CHOICE, *recommended.HUB_CHOICES, *opus):
        add(choice, "yes" if all(map(is_downloaded, needs.get(choice, [choice.model]))) else "no")
    add(recommended.opus_choice("S", "T"), "")
    for choice in recommended.BUNDLED_CHOICES:
        add(choice, "bundled")
    o.print_table(table)
    o.write(
        "\nOpus-MT has a model for most common directions, under Apache-2.0 or CC BY 4.0."
        "\nsut translate --source S --target T downloads it; sut pull MODEL downloads any model.\n"
    )
