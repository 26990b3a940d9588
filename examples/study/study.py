"""The coordinator's side of the study: all that Flower sends to the SuperLink."""

from flwr.serverapp import ServerApp

from radojax import flower
from radojax.estimators import RadoClassifier

server_app = ServerApp()


@server_app.main()
def main(grid, context):
    settings = context.run_config
    holders = flower.holders(grid, settings["sites"], timeout=settings["timeout"])
    summary = RadoClassifier(regularizer=None).fit_holders(holders).summary()
    print(summary)
    summary.to_frame().to_csv(settings["output"])
