"""Update policies side by side on a simulated clock: Kim, Lee and Youn's experiments 1 to 4."""
