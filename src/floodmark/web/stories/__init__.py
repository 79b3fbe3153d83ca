"""Stories: scenarios that the simulator plays while a camera watches."""
