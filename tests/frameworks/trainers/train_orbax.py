"""JAX with Orbax's CheckpointManager. Saves steps 1 to 3 and keeps FOLDER/{2,3}."""

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

import launch


def initial_state(scale):
    random = np.random.default_rng(0)
    kernel = random.normal(size=(11 * scale, 27 * scale))
    params = {"kernel": jnp.float32(kernel), "bias": jnp.zeros(27 * scale, jnp.bfloat16)}
    return {"params": params, "step": jnp.int32(0)}


def train_step(state):
    def loss(params):
        return jnp.square(params["kernel"].sum(0) + params["bias"] - 1).mean()

    gradients = jax.grad(loss)(state["params"])
    params = jax.tree.map(lambda weight, slope: weight - 1e-3 * slope, state["params"], gradients)
    return {"params": params, "step": state["step"] + 1}


def manager_of(folder):
    return ocp.CheckpointManager(
        folder.resolve(), options=ocp.CheckpointManagerOptions(max_to_keep=2)
    )


def main():
    options = launch.parser(__doc__).parse_args()
    states = [initial_state(options.scale)]
    for _ in range(3):
        states.append(train_step(states[-1]))
    for folder in options.folders:
        with manager_of(folder) as manager:
            if options.action == "save":
                for step in (1, 2, 3):
                    manager.save(step, args=ocp.args.StandardSave(states[step]))
                continue
            assert manager.all_steps() == [2, 3]
            for step in (2, 3):
                loaded = manager.restore(step, args=ocp.args.StandardRestore(states[0]))
                pairs = zip(jax.tree.leaves(loaded), jax.tree.leaves(states[step]), strict=True)
                assert all(actual.tobytes() == saved.tobytes() for actual, saved in pairs)


if __name__ == "__main__":
    main()
