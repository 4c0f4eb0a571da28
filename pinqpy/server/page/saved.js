// What outlives a reload. It belongs to this tab, and ends with it or with signing out.

export const load = (name) => JSON.parse(sessionStorage.getItem(name));
export const save = (name, value) => sessionStorage.setItem(name, JSON.stringify(value));
export const forgetAll = () => sessionStorage.clear();
